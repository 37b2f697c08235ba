CREATE MATERIALIZED VIEW by_advertiser AS
SELECT advertiser_id, dt, ad_type,
       sum(impressions) AS shown, sum(clicks) AS clicked, sum(conversions) AS converted, sum(cost) AS spend
FROM ad_totals GROUP BY advertiser_id, dt, ad_type;

CREATE MATERIALIZED VIEW by_unit AS
SELECT advertiser_id, dt, unit_id,
       sum(impressions) AS shown, sum(clicks) AS clicked, sum(conversions) AS converted, sum(cost) AS spend
FROM ad_totals GROUP BY advertiser_id, dt, unit_id;

CREATE MATERIALIZED VIEW by_creative AS
SELECT advertiser_id, dt, unit_id, creative_id,
       sum(impressions) AS shown, sum(clicks) AS clicked, sum(conversions) AS converted, sum(cost) AS spend
FROM ad_totals GROUP BY advertiser_id, dt, unit_id, creative_id;

CREATE MATERIALIZED VIEW by_audience AS
SELECT advertiser_id, dt, gender, age,
       sum(impressions) AS shown, sum(clicks) AS clicked, sum(conversions) AS converted, sum(cost) AS spend
FROM ad_totals GROUP BY advertiser_id, dt, gender, age;
