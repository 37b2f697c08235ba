-- The questions of ssb.holdout.sql, with the same answers. Nobody tunes for them.
-- Trade at home and abroad: a comparison between two dimensions.
SELECT c_region, CASE WHEN c_nation = s_nation THEN 'domestic' WHEN c_region = s_region THEN 'regional' ELSE 'overseas' END AS reach, count(*) AS items, sum(lo_revenue) AS revenue FROM lineorder_flat GROUP BY 1, 2 ORDER BY 1, 2;
-- The best customers for one material.
SELECT c_name, c_city, count(DISTINCT lo_orderkey) AS purchases, sum(lo_revenue) AS revenue FROM lineorder_flat WHERE p_type LIKE '%COPPER' AND lo_shipmode IN ('AIR', 'REG AIR') GROUP BY c_name, c_city ORDER BY revenue DESC, c_name LIMIT 20;
-- Each year's two most profitable colors in each region.
SELECT d_year, s_region, p_color, profit, place FROM (SELECT d_year, s_region, p_color, profit, row_number() OVER (PARTITION BY d_year, s_region ORDER BY profit DESC, p_color) AS place FROM (SELECT extract(YEAR FROM lo_orderdate) AS d_year, s_region, p_color, sum(lo_revenue - lo_supplycost) AS profit FROM lineorder_flat GROUP BY 1, 2, 3) totals) ranked WHERE place <= 2 ORDER BY d_year, s_region, place;
-- Alternatives that each span several dimensions.
SELECT lo_orderpriority, count(*) AS items, count(DISTINCT lo_suppkey) AS sellers, avg(lo_quantity) AS mean_quantity FROM lineorder_flat WHERE (c_mktsegment = 'BUILDING' AND p_container LIKE 'JUMBO%' AND lo_quantity >= 40) OR (s_nation = 'JAPAN' AND p_size <= 5) OR (c_nation = 'PERU' AND s_region = 'AFRICA' AND lo_discount = 0) GROUP BY lo_orderpriority ORDER BY 1;
-- The largest single sales, with their details.
SELECT lo_revenue, lo_orderkey, lo_linenumber, c_name, c_phone, s_name, s_address, p_name, p_type FROM lineorder_flat WHERE c_region <> 'EUROPE' AND lo_tax >= 4 ORDER BY lo_revenue DESC, lo_orderkey, lo_linenumber LIMIT 25;
-- Baskets: orders by how many makers they mix.
SELECT makers, count(*) AS baskets, sum(units) AS total_units FROM (SELECT lo_orderkey, count(DISTINCT p_mfgr) AS makers, sum(lo_quantity) AS units FROM lineorder_flat WHERE lo_orderpriority <= '2-HIGH' GROUP BY lo_orderkey) t GROUP BY makers ORDER BY makers;
