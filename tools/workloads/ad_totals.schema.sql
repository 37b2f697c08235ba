-- The rows of ad_events, added up as they are loaded.
CREATE TABLE ad_totals (
  advertiser_id INT NOT NULL, dt DATE NOT NULL, unit_id BIGINT, creative_id BIGINT,
  ad_type VARCHAR(16), province VARCHAR(32), gender VARCHAR(8), age SMALLINT, os VARCHAR(16),
  impressions BIGINT SUM, clicks BIGINT SUM, conversions BIGINT SUM, cost DECIMAL(18, 4) SUM
)
AGGREGATE KEY (advertiser_id, dt, unit_id, creative_id, ad_type, province, gender, age, os)
PARTITION BY date_trunc('day', dt)
DISTRIBUTED BY HASH (advertiser_id);
