//! Date and time functions.

use staffa_functions::Context;

use crate::cases::{check, check_in};

#[test]
fn parts() {
    check(
        "year('2024-02-29 13:04:05.25') => 2024 :: INT
        year('soon') => NULL
        year(20240229) => 2024
        quarter(DATE'2024-10-01') => 4
        month(DATETIME'1969-12-31 23:59:59') => 12
        dayofmonth(DATE'2024-02-29') => 29
        dayofyear('2024-12-31') => 366
        dayofweek('2024-01-07') => 1
        weekday('2024-01-07') => 6
        dayname('0001-01-01') => Monday
        monthname('2024-09-01') => September
        hour('1969-12-31 23:58:57') => 23
        minute('1969-12-31 23:58:57') => 58
        second('1969-12-31 23:58:57') => 57
        microsecond('2024-02-29 13:04:05.25') => 250000
        hour(DATE'2024-01-02') => 0
        date('2024-02-29 13:04:05') => 2024-02-29 :: DATE
        timestamp(DATE'2024-02-29') => 2024-02-29 00:00:00
        last_day('2024-02-03') => 2024-02-29
        last_day('2023-05-10', 'quarter') => 2023-06-30
        to_days('2007-10-07') => 733321
        from_days(730669) => 2000-07-03
        from_days(-1) => NULL
        makedate(2024, 60) => 2024-02-29
        makedate(2023, 366) => NULL
        makedate(2023, 0) => NULL",
    );
}

#[test]
fn weeks() {
    check(
        "week('2008-02-20') => 7
        week('2008-02-20', 1) => 8
        week('2008-12-31', 1) => 53
        week('2000-01-01', 0) => 0
        week('2000-01-01', 2) => 52
        week('2007-01-01', 2) => 53
        week('2007-01-01', 3) => 1
        week('2007-01-01', 4) => 1
        week('2008-01-01', 5) => 0
        week('2008-12-31', 6) => 53
        week('2008-01-01', 7) => 53
        weekofyear('2021-01-03') => 53
        weekofyear('2024-12-30') => 1
        yearweek('1987-01-01') => 198652
        yearweek('2024-12-30', 1) => 202501",
    );
}

#[test]
fn arithmetic() {
    check(
        "date_add(DATE'2024-02-28', 2) => 2024-03-01 00:00:00 :: DATETIME
        date_add('2024-01-31 10:00:00', 1, 'MONTH') => 2024-02-29 10:00:00
        date_add('2024-01-01', '90', 'minute') => 2024-01-01 01:30:00
        date_add('9999-12-31', 1) => NULL
        date_add('2024-01-01', 9223372036854775807, 'year') => NULL
        date_add('2024-01-01', 1, 'fortnight') => error unknown unit 'fortnight'
        subdate('2024-02-29', 1, 'year') => 2023-02-28 00:00:00
        months_add('2024-03-31', -13) => 2023-02-28 00:00:00
        weeks_sub('2024-01-08', 1) => 2024-01-01 00:00:00
        timestampadd('second', -1, '2024-01-01') => 2023-12-31 23:59:59
        datediff('2024-03-01 00:00:01', '2024-02-28 23:59:59') => 2
        days_diff('2024-03-01 00:00:01', '2024-02-28 23:59:59') => 1
        hours_diff('2024-01-01', '2024-01-01 02:59:00') => -2
        timestampdiff('month', '2003-02-01', '2003-05-01') => 3 :: BIGINT
        timestampdiff('month', '2003-02-01 00:00:01', '2003-05-01') => 2
        timestampdiff('year', '2002-05-01', '2001-01-01') => -1
        timestampdiff('month', '2003-05-01', '2003-02-02') => -2
        timestampdiff('minute', '2003-02-01', '2003-05-01 12:05:55') => 128885
        convert_tz('2019-08-01 13:21:03', 'Asia/Shanghai', 'America/Los_Angeles') => 2019-07-31 22:21:03
        convert_tz('2024-01-01', '+00:00', '+5:30') => 2024-01-01 05:30:00
        convert_tz('2024-01-01', 'Nowhere', 'UTC') => NULL",
    );
}

#[test]
fn truncation() {
    check(
        "date_trunc('month', DATE'2024-02-29') => 2024-02-01 :: DATE
        date_trunc(DATE'1969-05-06', 'quarter') => 1969-04-01 :: DATE
        date_trunc('hour', DATE'1969-05-06') => 1969-05-06
        date_trunc('2024-02-29 13:04:05', 'YEAR') => 2024-01-01 00:00:00
        date_trunc('week', '2024-01-07 13:04:05') => 2024-01-01 00:00:00
        date_trunc('hour', '1969-12-31 23:58:57') => 1969-12-31 23:00:00
        date_trunc('second', '2024-01-07 13:04:05.9') => 2024-01-07 13:04:05
        date_trunc('week', '0000-01-01') => NULL
        date_trunc('day', NULL) => NULL
        time_slice('1691-12-23 04:01:09', 5, 'second') => 1691-12-23 04:01:05
        time_slice('1691-12-23 04:01:09', 5, 'day', 'floor') => 1691-12-22 00:00:00
        time_slice('1691-12-23 04:01:09', 5, 'day', 'CEIL') => 1691-12-27 00:00:00
        time_slice('2022-04-26', 5, 'year') => 2021-01-01 00:00:00
        time_slice('2022-04-26', 0, 'day') => error must be positive",
    );
}

#[test]
fn formats() {
    check(
        "date_format('2009-10-04 22:23:00', '%W %M %Y') => Sunday October 2009
        date_format('1900-10-04 22:23:00', '%D %y %a %d %m %b %j') => 4th 00 Thu 04 10 Oct 277
        date_format('1997-10-04 22:23:00', '%H %k %I %r %T %S %w') => 22 22 10 10:23:00 PM 22:23:00 00 6
        date_format('1999-01-01', '%X %V|%x %v|%U %u') => 1998 52|1998 53|00 00
        date_format('2024-01-02 00:00:00.5', '%c/%e %l %f 100%% %é%') => 1/2 12 500000 100% é%
        date_format('2024-01-02', 'yyyyMMdd') => 20240102
        str_to_date('2014-12-21 12:34:56', '%Y-%m-%d %H:%i:%s') => 2014-12-21 12:34:56 :: DATETIME
        str_to_date('2014-12-21 12:34:56', '%Y-%m-%d') => 2014-12-21 :: DATE
        str_to_date('2014-12-21', '%Y-%m-%d %T') => 2014-12-21 00:00:00
        str_to_date('2014-12', '%Y-%m-%d') => NULL
        str_to_date('2014-12', '%Y-%m') => 2014-12-01
        str_to_date('may 1st, 13 12:30 am', '%M %D, %y %h:%i %p') => 2013-05-01 00:30:00
        str_to_date('200442 Monday', '%X%V %W') => 2004-10-18
        str_to_date('2024 060', '%Y %j') => 2024-02-29
        str_to_date('2023-02-29', '%Y-%m-%d') => NULL
        str2date('1/2/1970 10:00', '%d/%m/%Y %H:%i') => 1970-02-01 :: DATE
        from_unixtime(0) => 1970-01-01 00:00:00
        from_unixtime(1196440219, 'yyyy-MM-dd HH:mm:ss') => 2007-11-30 16:30:19
        from_unixtime(-1) => NULL
        from_unixtime(253402300800) => NULL
        unix_timestamp('2007-11-30 16:30:19') => 1196440219 :: BIGINT
        unix_timestamp('1969-12-31') => 0
        unix_timestamp('never') => NULL",
    );
}

#[test]
fn unix_time_follows_the_time_zone() {
    check_in(
        &Context { time_zone: "Asia/Shanghai".parse().unwrap() },
        "from_unixtime(1196440219) => 2007-12-01 00:30:19
        unix_timestamp('2007-12-01 00:30:19') => 1196440219
        unix_timestamp('01.12.2007 00-30-19', '%d.%m.%Y %H-%i-%s') => 1196440219
        hour('2024-01-01T00:00:00Z') => 8",
    );
}
