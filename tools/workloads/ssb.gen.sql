-- The Star Schema Benchmark's tables for DuckDB, with its sizes and uniform values. The rows are not those of its dbgen.
-- Set the size first: SET VARIABLE scale = 10;
CREATE OR REPLACE MACRO draw(i, salt, n) AS CAST(hash(i * 64 + salt) % CAST(n AS UBIGINT) AS INTEGER);
CREATE OR REPLACE MACRO pick(i, salt, choices) AS choices[1 + draw(i, salt, len(choices))];

-- A dimension has at least 2,000 rows, so that a tiny scale keeps most cities and brands.
CREATE OR REPLACE MACRO dimension_rows(n) AS greatest(2000, CAST(n AS BIGINT));
SET VARIABLE orders = CAST(1500000 * getvariable('scale') AS BIGINT);
SET VARIABLE customers = dimension_rows(30000 * getvariable('scale'));
SET VARIABLE suppliers = dimension_rows(2000 * getvariable('scale'));
SET VARIABLE parts = dimension_rows(
  200000 * CASE WHEN getvariable('scale') < 1 THEN getvariable('scale') ELSE floor(1 + log2(getvariable('scale'))) END);

-- Nations are numbered from 0, five to a region.
CREATE OR REPLACE MACRO region_of(nation) AS ['AFRICA','AMERICA','ASIA','EUROPE','MIDDLE EAST'][1 + nation // 5];
CREATE OR REPLACE MACRO name_of(nation) AS
  ['ALGERIA','ETHIOPIA','KENYA','MOROCCO','MOZAMBIQUE', 'ARGENTINA','BRAZIL','CANADA','PERU','UNITED STATES',
   'CHINA','INDIA','INDONESIA','JAPAN','VIETNAM', 'FRANCE','GERMANY','ROMANIA','RUSSIA','UNITED KINGDOM',
   'EGYPT','IRAN','IRAQ','JORDAN','SAUDI ARABIA'][1 + nation];
CREATE OR REPLACE MACRO city(i, salt, nation) AS rpad(name_of(nation), 9, ' ') || draw(i, salt, 10);
CREATE OR REPLACE MACRO address(i, salt) AS left(md5(CAST(i * 64 + salt AS VARCHAR)), 10 + draw(i, salt, 16));
CREATE OR REPLACE MACRO phone(i, salt, nation) AS
  concat_ws('-', 10 + nation, 100 + draw(i, salt, 900), 100 + draw(i, salt + 1, 900), 1000 + draw(i, salt + 2, 9000));
CREATE OR REPLACE MACRO color(i, salt) AS pick(i, salt, string_split(
  'almond antique aquamarine azure beige bisque black blanched blue blush brown burlywood burnished chartreuse chiffon '
  || 'chocolate coral cornflower cornsilk cream cyan dark deep dim dodger drab firebrick floral forest frosted gainsboro '
  || 'ghost goldenrod green grey honeydew hot indian ivory khaki lace lavender lawn lemon light lime linen magenta '
  || 'maroon medium metallic midnight mint misty moccasin navajo navy olive orange orchid pale papaya peach peru pink '
  || 'plum powder puff purple red rose rosy royal saddle salmon sandy seashell sienna sky slate smoke snow spring steel '
  || 'tan thistle tomato turquoise violet wheat white yellow', ' '));
CREATE OR REPLACE MACRO date_key(d) AS CAST(year(d) * 10000 + month(d) * 100 + day(d) AS INTEGER);
CREATE OR REPLACE MACRO price_in_cents(part) AS 90000 + part // 10 % 20001 + 100 * (part % 1000);

CREATE OR REPLACE VIEW customer AS
SELECT CAST(i AS INTEGER) AS c_custkey,
       printf('Customer#%09d', i) AS c_name,
       address(i, 1) AS c_address,
       city(i, 2, nation) AS c_city,
       name_of(nation) AS c_nation,
       region_of(nation) AS c_region,
       phone(i, 3, nation) AS c_phone,
       pick(i, 6, ['AUTOMOBILE','BUILDING','FURNITURE','HOUSEHOLD','MACHINERY']) AS c_mktsegment
FROM (SELECT i, draw(i, 0, 25) AS nation FROM range(1, getvariable('customers') + 1) t(i));

CREATE OR REPLACE VIEW supplier AS
SELECT CAST(i AS INTEGER) AS s_suppkey,
       printf('Supplier#%09d', i) AS s_name,
       address(i, 11) AS s_address,
       city(i, 12, nation) AS s_city,
       name_of(nation) AS s_nation,
       region_of(nation) AS s_region,
       phone(i, 13, nation) AS s_phone
FROM (SELECT i, draw(i, 10, 25) AS nation FROM range(1, getvariable('suppliers') + 1) t(i));

CREATE OR REPLACE VIEW part AS
SELECT CAST(i AS INTEGER) AS p_partkey,
       color(i, 20) || ' ' || color(i, 21) AS p_name,
       'MFGR#' || (1 + draw(i, 22, 5)) AS p_mfgr,
       p_mfgr || (1 + draw(i, 23, 5)) AS p_category,
       p_category || (1 + draw(i, 24, 40)) AS p_brand1,
       color(i, 25) AS p_color,
       concat_ws(' ', pick(i, 26, ['STANDARD','SMALL','MEDIUM','LARGE','ECONOMY','PROMO']),
                      pick(i, 27, ['ANODIZED','BURNISHED','PLATED','POLISHED','BRUSHED']),
                      pick(i, 28, ['TIN','NICKEL','BRASS','STEEL','COPPER'])) AS p_type,
       1 + draw(i, 29, 50) AS p_size,
       concat_ws(' ', pick(i, 30, ['SM','LG','MED','JUMBO','WRAP']),
                      pick(i, 31, ['CASE','BOX','BAG','JAR','PKG','PACK','CAN','DRUM'])) AS p_container
FROM range(1, getvariable('parts') + 1) t(i);

CREATE OR REPLACE VIEW dates AS
SELECT date_key(d) AS d_datekey,
       strftime(d, '%B %-d, %Y') AS d_date,
       dayname(d) AS d_dayofweek,
       monthname(d) AS d_month,
       CAST(year(d) AS INTEGER) AS d_year,
       date_key(d) // 100 AS d_yearmonthnum,
       strftime(d, '%b%Y') AS d_yearmonth,
       CAST(dayofweek(d) + 1 AS INTEGER) AS d_daynuminweek,
       CAST(day(d) AS INTEGER) AS d_daynuminmonth,
       CAST(dayofyear(d) AS INTEGER) AS d_daynuminyear,
       CAST(month(d) AS INTEGER) AS d_monthnuminyear,
       CAST((dayofyear(d) + 6) // 7 AS INTEGER) AS d_weeknuminyear,
       CASE WHEN month(d) <= 3 THEN 'Winter' WHEN month(d) = 4 THEN 'Spring' WHEN month(d) <= 8 THEN 'Summer'
            WHEN month(d) <= 10 THEN 'Fall' ELSE 'Christmas' END AS d_sellingseason,
       CAST(dayofweek(d) = 6 AS INTEGER) AS d_lastdayinweekfl,
       CAST(d = last_day(d) AS INTEGER) AS d_lastdayinmonthfl,
       CAST(date_key(d) % 10000 IN (101, 501, 704, 1111, 1225) AS INTEGER) AS d_holidayfl,
       CAST(isodow(d) <= 5 AS INTEGER) AS d_weekdayfl
FROM (SELECT DATE '1992-01-01' + CAST(i AS INTEGER) AS d FROM range(DATE '1999-01-01' - DATE '1992-01-01') t(i));

-- A line's values follow from its id, which is 8 times its order plus its number. So an order's total needs no grouping.
CREATE OR REPLACE MACRO part_of(line) AS 1 + draw(line, 40, getvariable('parts'));
CREATE OR REPLACE MACRO quantity_of(line) AS 1 + draw(line, 41, 50);
CREATE OR REPLACE MACRO discount_of(line) AS draw(line, 42, 11);
CREATE OR REPLACE MACRO tax_of(line) AS draw(line, 43, 9);
CREATE OR REPLACE MACRO price_of(line) AS quantity_of(line) * price_in_cents(part_of(line));
CREATE OR REPLACE MACRO revenue_of(line) AS price_of(line) * (100 - discount_of(line)) // 100;

-- As in TPC-H, an order has one to seven lines, a quarter of the order keys are used, and every third customer buys nothing.
CREATE OR REPLACE VIEW sales AS
WITH orders AS (
  SELECT i,
         range(8 * i + 1, 8 * i + 2 + draw(i, 50, 7)) AS lines,
         list_sum([revenue_of(line) * (100 + tax_of(line)) // 100 FOR line IN lines]) AS total,
         draw(i, 51, getvariable('customers') * 2 // 3) AS buyer,
         DATE '1992-01-01' + draw(i, 52, DATE '1998-08-03' - DATE '1992-01-01') AS ordered
  FROM range(getvariable('orders')) t(i))
SELECT i // 8 * 32 + i % 8 + 1 AS lo_orderkey,
       CAST(line % 8 AS INTEGER) AS lo_linenumber,
       buyer + buyer // 2 + 1 AS lo_custkey,
       part_of(line) AS lo_partkey,
       1 + draw(line, 44, getvariable('suppliers')) AS lo_suppkey,
       ordered AS lo_orderdate,
       pick(i, 53, ['1-URGENT','2-HIGH','3-MEDIUM','4-NOT SPECIFIED','5-LOW']) AS lo_orderpriority,
       0 AS lo_shippriority,
       quantity_of(line) AS lo_quantity,
       price_of(line) AS lo_extendedprice,
       CAST(total AS INTEGER) AS lo_ordtotalprice,
       discount_of(line) AS lo_discount,
       revenue_of(line) AS lo_revenue,
       price_in_cents(part_of(line)) * 6 // 10 AS lo_supplycost,
       tax_of(line) AS lo_tax,
       ordered + 30 + draw(line, 45, 61) AS lo_commitdate,
       pick(line, 46, ['AIR','FOB','MAIL','RAIL','REG AIR','SHIP','TRUCK']) AS lo_shipmode
FROM (SELECT i, total, buyer, ordered, unnest(lines) AS line FROM orders);

CREATE OR REPLACE VIEW lineorder AS
SELECT * REPLACE (date_key(lo_orderdate) AS lo_orderdate, date_key(lo_commitdate) AS lo_commitdate) FROM sales;

-- The joins run as written, so that the sales stream past the dimensions and are never held in memory.
SET disabled_optimizers = 'join_order,build_side_probe_side';
CREATE OR REPLACE VIEW lineorder_flat AS
SELECT lo_orderdate, * EXCLUDE (lo_orderdate, c_custkey, s_suppkey, p_partkey)
FROM sales
JOIN customer ON c_custkey = lo_custkey
JOIN supplier ON s_suppkey = lo_suppkey
JOIN part ON p_partkey = lo_partkey;
