-- For a row store: the rows of the views in dashboard.views.sql, ready-made, and the advertisers.
CREATE TABLE by_day (
  advertiser_id INT NOT NULL, dt DATE NOT NULL, ad_type VARCHAR(16) NOT NULL,
  impressions BIGINT, clicks BIGINT, conversions BIGINT, cost DECIMAL(18, 4)
)
PRIMARY KEY (advertiser_id, dt, ad_type);

CREATE TABLE by_unit (
  advertiser_id INT NOT NULL, dt DATE NOT NULL, unit_id BIGINT NOT NULL, cost DECIMAL(18, 4)
)
PRIMARY KEY (advertiser_id, dt, unit_id);

CREATE TABLE advertisers (
  advertiser_id INT NOT NULL, name VARCHAR(64), industry VARCHAR(32), tier VARCHAR(16), daily_budget DECIMAL(12, 2)
)
PRIMARY KEY (advertiser_id);
