//! String and JSON functions.

use crate::cases::check;

#[test]
fn slices() {
    check(
        "substring('Quadratically', 5) => ratically
        substring('a text that is too long for a view', 3, 21) => text that is too long
        substr('größer', 3, 2) => öß
        mid('Sakila', -5, 3) => aki
        substring('abc', 0) => ''
        substring('abc', -4) => ''
        substring('abc', 4) => ''
        substring('abc', 1, -1) => ''
        substring(12345, '2', 2) => 23
        left('größer', 3) => grö
        strleft('abc', -1) => ''
        right('größer', 3) => ßer
        strright('abc', 9) => abc
        trim('  a b ') => a b
        ltrim('  a ') => 'a '
        rtrim('xxaxyx', 'yx') => xxa
        substring_index('www.mysql.com', '.', 2) => www.mysql
        substring_index('www.mysql.com', '.', -2) => mysql.com
        substring_index('www.mysql.com', '.', 5) => www.mysql.com
        substring_index('www.mysql.com', '.', 0) => NULL
        split_part('hello world', ' ', 2) => world
        split_part('abca', 'a', -2) => bc
        split_part('abca', 'a', 1) => ''
        split_part('a,b', ',', 3) => NULL
        split_part('aöc', '', 2) => ö",
    );
}

#[test]
fn urls() {
    check(
        "parse_url('https://me:pw@example.com:8080/a/b?x=1&xy=2#top', 'HOST') => example.com
        parse_url('https://me:pw@example.com:8080/a/b?x=1&xy=2#top', 'AUTHORITY') => me:pw@example.com:8080
        parse_url('https://me:pw@example.com:8080/a/b?x=1&xy=2#top', 'USERINFO') => me:pw
        parse_url('https://me:pw@example.com:8080/a/b?x=1&xy=2#top', 'PATH') => /a/b
        parse_url('https://me:pw@example.com:8080/a/b?x=1&xy=2#top', 'FILE') => /a/b?x=1&xy=2
        parse_url('https://me:pw@example.com:8080/a/b?x=1&xy=2#top', 'QUERY', 'xy') => 2
        parse_url('https://me:pw@example.com:8080/a/b?x=1&xy=2#top', 'REF') => top
        parse_url('http://[::1]/', 'HOST') => [::1]
        parse_url('http://example.com', 'QUERY') => NULL
        parse_url('example.com', 'HOST') => NULL
        parse_url('http://example.com', 'SITE') => error unknown part 'SITE'",
    );
}

#[test]
fn building() {
    check(
        "concat('a', 1, 2.50, DATE'2024-01-02', BOOLEAN'true') => a12.502024-01-021
        concat('a', NULL) => NULL
        concat_ws('-', NULL, 'a', '', NULL, 'b') => a--b
        concat_ws(NULL, 'a') => NULL
        lcase('ÀB') => àb
        upper('ab1') => AB1
        initcap('hELLO big-world') => Hello Big-World
        reverse('aöc') => cöa
        lpad('hi', 5, 'xö') => xöxhi
        rpad('hi', 4) => 'hi  '
        lpad('hello', 2, 'x') => he
        lpad('hi', 5, '') => hi
        lpad('hi', -1, 'x') => NULL
        repeat('ab', 5) => ababababab
        repeat('ab', -1) => ''
        repeat('', 9223372036854775807) => ''
        repeat('ab', 524289) => error longer than 1048576 bytes
        rpad('a', 9223372036854775807, 'bc') => error longer than
        space(2) => '  '
        replace('a.b.c', '.', '--') => a--b--c
        replace('abc', '', 'x') => abc
        char(77, 246) => Mö
        char(-1) => NULL
        format(12332.123456, 4) => 12,332.1235
        format(-123456.5, 0) => -123,457
        format(1234567, 2) => 1,234,567.00
        format(999.5e0, 0) => 1,000",
    );
}

#[test]
fn searching() {
    check(
        r"length('größer') => 8 :: INT
        char_length('größer') => 6
        length(-1.50) => 5
        ascii('a') => 97
        ascii('') => 0
        starts_with('abc', 'ab') => 1 :: BOOLEAN
        ends_with('abc', 'ab') => 0
        strcmp('a', 'B') => 1
        instr('größer', 'er') => 5
        locate('bar', 'foobarbar', 5) => 7
        locate('x', 'foobar') => 0
        locate('', 'ab', 3) => 3
        locate('', 'ab', 4) => 0
        locate('a', 'ab', 0) => 0
        find_in_set('b', 'a,b,c') => 2
        find_in_set('a,b', 'a,b,c') => 0
        regexp('abc', '^a.c$') => 1 :: BOOLEAN
        regexp('abc', 'B') => 0
        regexp('abc', '(') => error invalid regular expression '(': unclosed group
        regexp_extract('AbCdE', '([[:lower:]]+)C([[:lower:]]+)', 2) => d
        regexp_extract('AbCdE', 'b.', 0) => bC
        regexp_extract('AbCdE', 'x(y)', 1) => ''
        regexp_extract('AbCdE', '(b)', 9223372036854775807) => ''
        regexp_replace('a b c', ' ', '$1') => a$1b$1c
        regexp_replace('a1b22', '(\d+)', '<\1\\\2>') => a<1\>b<22\>",
    );
}

#[test]
fn encodings() {
    check(
        "hex('abc') => 616263
        hex(255) => FF
        hex(-1) => FFFFFFFFFFFFFFFF
        unhex('4d7953514C') => MySQL
        unhex('4') => NULL
        unhex('GG') => NULL
        to_base64('abcd') => YWJjZA==
        from_base64('YWJjZA==') => abcd
        from_base64('?') => NULL
        md5('abc') => 900150983cd24fb0d6963f7d28e17f72
        sha2('abc', 224) => 23097d223405d8228642a477bda255b32aadbce4bda0b3f7e36c9da7
        sha2('abc', 100) => NULL
        crc32('MySQL') => 3259397556
        murmur_hash3_32('hello') => 1321743225
        murmur_hash3_32('hello', 'world') => 984713481",
    );
}

#[test]
fn json() {
    check(
        r#"parse_json('{"a": [1, 2]}') => {"a": [1, 2]} :: JSON
        parse_json('{"a": ') => NULL
        get_json_string('{"a": 1, "b": {"c": "x\u00f6\""}}', '$.b.c') => xö"
        get_json_string('{"a": [1, {"b": true}]}', 'a[1]') => {"b": true}
        get_json_string('{"a.b": "dot", "\u0063": 2}', '$."a.b"') => dot
        get_json_int('{"a.b": "dot", "\u0063": 2}', '$.c') => 2
        get_json_string('{"a": null}', '$.a') => NULL
        get_json_string('{"a": "null"}', '$.a') => null
        get_json_string('{"a": 1}', '$.b') => NULL
        get_json_string('{"a": 1', '$.a') => NULL
        get_json_string('[]', '$[0]') => NULL
        get_json_int('[1,9007199254740993]', '$[1]') => 9007199254740993 :: BIGINT
        get_json_int('[1]', '$[1]') => NULL
        get_json_int('{"a": "12"}', '$.a') => 12
        get_json_int('{"a": -1.9}', '$.a') => -1
        get_json_double(JSON'{"a": 1.5e3}', '$.a') => 1500 :: DOUBLE
        get_json_string('[]', '$[*]') => error wildcard
        get_json_string('[]', '$[') => error invalid JSON path"#,
    );
}
