//! Weeks, months and names. Days and microseconds count from 1970-01-01.

use staffa_common::DataType;
use staffa_common::text::{check_range, civil_from_days, days_from_civil, days_in_month};
use staffa_common::types::MICROS_PER_DAY;

pub const DAYS_FROM_YEAR_ZERO: i32 = 719_528;
pub const DAY_NAMES: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

/// Passes microseconds that a DATETIME can hold.
#[inline]
pub fn in_range(micros: i64) -> Option<i64> {
    check_range(micros.into(), DataType::DateTime).is_ok().then_some(micros)
}

/// The day, and the microseconds since its midnight.
#[inline]
pub fn split(micros: i64) -> (i32, i64) {
    (micros.div_euclid(MICROS_PER_DAY) as i32, micros.rem_euclid(MICROS_PER_DAY))
}

/// Monday is 0.
#[inline]
pub fn weekday(days: i32) -> i32 {
    days.wrapping_add(3).rem_euclid(7)
}

#[inline]
pub fn new_year(year: i32) -> i32 {
    let leap_days = (year + 3).div_euclid(4) - (year + 99).div_euclid(100) + (year + 399).div_euclid(400);
    365 * year + leap_days - DAYS_FROM_YEAR_ZERO
}

#[inline]
pub fn day_of_year(days: i32) -> i32 {
    days.wrapping_sub(new_year(civil_from_days(days).0) - 1)
}

/// The date of a day of the year, counted from 1.
pub fn from_day_of_year(year: i64, day: i64) -> Option<i32> {
    let year = i32::try_from(year).ok()?;
    let days = days_from_civil(year, 1, 1)?.checked_add(i32::try_from(day).ok()?.checked_sub(1)?)?;
    (day >= 1 && days < new_year(year + 1)).then_some(days)
}

/// Months since the start of year 0, and the day of the month.
#[inline]
pub fn month_and_day(days: i32) -> (i64, u32) {
    let (year, month, day) = civil_from_days(days);
    (i64::from(year) * 12 + i64::from(month) - 1, day)
}

/// The inverse of [`month_and_day`]. A day that the month lacks becomes its last.
#[inline]
pub fn from_month_and_day(months: i64, day: u32) -> Option<i32> {
    let (year, month) = (i32::try_from(months.div_euclid(12)).ok()?, months.rem_euclid(12) as u32 + 1);
    days_from_civil(year, month, day.min(days_in_month(year, month)))
}

/// One of MySQL's eight ways to number weeks.
#[derive(Clone, Copy)]
pub struct WeekMode(pub i64);

impl WeekMode {
    pub const ISO: Self = Self(3);

    fn starts_on_monday(self) -> bool {
        self.0 & 1 != 0
    }

    /// Whether a week that spans the new year belongs whole to one year, so that there is no week 0.
    fn keeps_weeks_whole(self) -> bool {
        self.0 & 2 != 0
    }

    /// How far into its week a day lies, given its [`weekday`].
    pub fn position(self, weekday: i32) -> i32 {
        (weekday + i32::from(!self.starts_on_monday())) % 7
    }

    /// Week 1 is either the first with four days in the year, or the first with all seven.
    pub fn first_week_start(self, year: i32) -> i32 {
        let most_days_before = if self.starts_on_monday() == (self.0 & 4 == 0) { 3 } else { 0 };
        let days_before = self.position(weekday(new_year(year)));
        new_year(year) - days_before + if days_before > most_days_before { 7 } else { 0 }
    }

    pub fn year_and_week(self, days: i32) -> (i32, i32) {
        let mut year = civil_from_days(days).0;
        if self.keeps_weeks_whole() {
            year += i32::from(days >= self.first_week_start(year + 1)) - i32::from(days < self.first_week_start(year));
        }
        (year, (days - self.first_week_start(year)).div_euclid(7) + 1)
    }
}
