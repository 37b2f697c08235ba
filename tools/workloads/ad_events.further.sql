-- Questions shaped unlike those in ad_events.queries.sql.
SELECT dt, sum(impressions) AS shown, sum(cost) AS spend FROM ad_events WHERE advertiser_id = 7920 GROUP BY dt ORDER BY dt;
SELECT CASE WHEN age < 25 THEN 'young' WHEN age < 45 THEN 'middle' ELSE 'older' END AS band, gender, count(dwell_ms) AS timed, max(dwell_ms) AS longest, avg(cost) AS mean_cost FROM ad_events WHERE os IN ('ios', 'web') GROUP BY 1, 2 ORDER BY 1, 2;
SELECT days, count(*) AS people FROM (SELECT user_id, count(DISTINCT dt) AS days FROM ad_events WHERE ad_type <> 'feed' GROUP BY user_id) t GROUP BY days ORDER BY days;
SELECT substring(url, 9, 4) AS site, count(*) AS n, avg(length(search_term)) AS term_length FROM ad_events WHERE search_term LIKE 'tea %' OR dwell_ms > 100000 GROUP BY 1 ORDER BY 1;
SELECT province, count(*) AS seen FROM ad_events WHERE user_id IN (SELECT user_id FROM ad_events WHERE conversions = 1 AND ad_type = 'video') GROUP BY province ORDER BY province;
SELECT a.tier, count(*) AS days_over FROM (SELECT advertiser_id, dt, sum(cost) AS spend FROM ad_events GROUP BY advertiser_id, dt) e JOIN advertisers a ON a.advertiser_id = e.advertiser_id WHERE e.spend * 100 > a.daily_budget GROUP BY a.tier ORDER BY a.tier;
SELECT campaign_id, count(DISTINCT creative_id) AS creatives, count(DISTINCT city) AS cities, sum(clicks) AS clicked FROM ad_events GROUP BY campaign_id HAVING sum(clicks) > 2 ORDER BY clicked DESC LIMIT 25;
SELECT event_time, search_term, city FROM ad_events WHERE dwell_ms IS NULL AND search_term <> '' ORDER BY search_term DESC, event_time LIMIT 50;
-- Referrers, cut out of the URL.
SELECT upper(substring(url, position('?ref=' IN url) + 5)) AS referrer, count(*) AS visits, avg(char_length(url)) AS url_length, min(url) AS first_url, stddev_pop(dwell_ms) AS dwell_spread FROM ad_events WHERE url NOT LIKE 'https://tea.%' GROUP BY 1 HAVING count(*) > 100 ORDER BY visits DESC, referrer;
