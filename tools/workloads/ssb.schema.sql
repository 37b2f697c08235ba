-- Derived from the Star Schema Benchmark of Pat O'Neil, Betty O'Neil and Xuedong Chen, which is derived from TPC-H.
-- Money is in cents, and a date is a number such as 19940205.
CREATE TABLE lineorder (
  lo_orderkey BIGINT NOT NULL, lo_linenumber INT NOT NULL, lo_custkey INT NOT NULL, lo_partkey INT NOT NULL,
  lo_suppkey INT NOT NULL, lo_orderdate INT NOT NULL, lo_orderpriority VARCHAR(15) NOT NULL,
  lo_shippriority INT NOT NULL, lo_quantity INT NOT NULL, lo_extendedprice INT NOT NULL, lo_ordtotalprice INT NOT NULL,
  lo_discount INT NOT NULL, lo_revenue INT NOT NULL, lo_supplycost INT NOT NULL, lo_tax INT NOT NULL,
  lo_commitdate INT NOT NULL, lo_shipmode VARCHAR(10) NOT NULL
)
DUPLICATE KEY (lo_orderkey)
DISTRIBUTED BY HASH (lo_orderkey);

CREATE TABLE part (
  p_partkey INT NOT NULL, p_name VARCHAR(22) NOT NULL, p_mfgr VARCHAR(6) NOT NULL, p_category VARCHAR(7) NOT NULL,
  p_brand1 VARCHAR(9) NOT NULL, p_color VARCHAR(11) NOT NULL, p_type VARCHAR(25) NOT NULL, p_size INT NOT NULL,
  p_container VARCHAR(10) NOT NULL
)
DUPLICATE KEY (p_partkey)
DISTRIBUTED BY HASH (p_partkey);

CREATE TABLE customer (
  c_custkey INT NOT NULL, c_name VARCHAR(25) NOT NULL, c_address VARCHAR(25) NOT NULL, c_city VARCHAR(10) NOT NULL,
  c_nation VARCHAR(15) NOT NULL, c_region VARCHAR(12) NOT NULL, c_phone VARCHAR(15) NOT NULL,
  c_mktsegment VARCHAR(10) NOT NULL
)
DUPLICATE KEY (c_custkey)
DISTRIBUTED BY HASH (c_custkey);

CREATE TABLE supplier (
  s_suppkey INT NOT NULL, s_name VARCHAR(25) NOT NULL, s_address VARCHAR(25) NOT NULL, s_city VARCHAR(10) NOT NULL,
  s_nation VARCHAR(15) NOT NULL, s_region VARCHAR(12) NOT NULL, s_phone VARCHAR(15) NOT NULL
)
DUPLICATE KEY (s_suppkey)
DISTRIBUTED BY HASH (s_suppkey);

CREATE TABLE dates (
  d_datekey INT NOT NULL, d_date VARCHAR(18) NOT NULL, d_dayofweek VARCHAR(9) NOT NULL, d_month VARCHAR(9) NOT NULL,
  d_year INT NOT NULL, d_yearmonthnum INT NOT NULL, d_yearmonth VARCHAR(7) NOT NULL, d_daynuminweek INT NOT NULL,
  d_daynuminmonth INT NOT NULL, d_daynuminyear INT NOT NULL, d_monthnuminyear INT NOT NULL,
  d_weeknuminyear INT NOT NULL, d_sellingseason VARCHAR(12) NOT NULL, d_lastdayinweekfl INT NOT NULL,
  d_lastdayinmonthfl INT NOT NULL, d_holidayfl INT NOT NULL, d_weekdayfl INT NOT NULL
)
DUPLICATE KEY (d_datekey)
DISTRIBUTED BY HASH (d_datekey);
