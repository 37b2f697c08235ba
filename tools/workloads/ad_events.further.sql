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
-- 10 to 17: many groups.
SELECT user_id, search_term, count(*) AS n FROM ad_events GROUP BY user_id, search_term ORDER BY n DESC, user_id, search_term LIMIT 10;
SELECT user_id, extract(MINUTE FROM event_time) AS m, ad_type, count(*) AS n FROM ad_events GROUP BY 1, 2, 3 ORDER BY n DESC, user_id, m, ad_type LIMIT 10;
SELECT creative_id, user_id, count(*) AS n, sum(clicks) AS clicked, avg(impressions) AS mean_shown FROM ad_events GROUP BY creative_id, user_id ORDER BY n DESC, creative_id, user_id LIMIT 10;
SELECT city, age, campaign_id, count(*) AS n, sum(cost) AS spend, max(dwell_ms) AS longest FROM ad_events WHERE search_term <> '' GROUP BY city, age, campaign_id ORDER BY spend DESC, city, age, campaign_id LIMIT 10;
SELECT creative_id, creative_id % 1000 AS variant, creative_id - unit_id AS distance, creative_id + 1 AS successor, count(*) AS n FROM ad_events GROUP BY 1, 2, 3, 4 ORDER BY n DESC, creative_id LIMIT 10;
SELECT os, ad_type, CASE WHEN ad_type = 'search' AND clicks = 0 THEN search_term ELSE '' END AS origin, url, count(*) AS n FROM ad_events WHERE dt BETWEEN DATE '2026-03-10' AND DATE '2026-03-20' GROUP BY 1, 2, 3, 4 ORDER BY n DESC, url, origin, os, ad_type LIMIT 10;
SELECT url, n FROM (SELECT url, count(*) AS n FROM ad_events WHERE advertiser_id = 1 AND dt >= DATE '2026-03-05' AND conversions = 0 GROUP BY url ORDER BY n DESC, url LIMIT 10 OFFSET 500) t ORDER BY n DESC, url;
SELECT date_trunc('minute', event_time) AS m, os, count(*) AS n, sum(cost) AS spend FROM ad_events GROUP BY 1, 2 ORDER BY spend DESC, m, os LIMIT 10;
-- 18 to 23: distinct counts.
SELECT count(DISTINCT search_term) AS terms, count(DISTINCT url) AS pages FROM ad_events;
SELECT city, count(*) AS n, sum(cost) AS spend, avg(age) AS mean_age, count(DISTINCT user_id) AS reach FROM ad_events GROUP BY city ORDER BY n DESC, city LIMIT 10;
SELECT search_term, count(DISTINCT user_id) AS searchers FROM ad_events WHERE search_term <> '' GROUP BY search_term ORDER BY searchers DESC, search_term LIMIT 10;
SELECT dt, count(DISTINCT user_id) AS people, count(DISTINCT advertiser_id) AS buyers, count(DISTINCT creative_id) AS creatives FROM ad_events GROUP BY dt ORDER BY dt;
SELECT advertiser_id, count(DISTINCT user_id) AS reach, sum(impressions) AS shown FROM ad_events GROUP BY advertiser_id ORDER BY reach DESC, advertiser_id LIMIT 20;
SELECT os, gender, count(DISTINCT CASE WHEN clicks > 0 THEN user_id END) AS clickers, count(DISTINCT CASE WHEN dwell_ms > 60000 THEN url END) AS pages_read FROM ad_events GROUP BY os, gender ORDER BY os, gender;
-- 24 to 31: string search and functions.
SELECT search_term, min(url) AS first_url, count(*) AS n FROM ad_events WHERE url LIKE '%museum%' AND search_term <> '' GROUP BY search_term ORDER BY n DESC, search_term LIMIT 10;
SELECT province, min(search_term) AS first_term, max(url) AS last_url, count(*) AS n, count(DISTINCT user_id) AS people FROM ad_events WHERE search_term LIKE '%garden%' AND url NOT LIKE '%.com/ski%' GROUP BY province ORDER BY n DESC, province LIMIT 10;
SELECT count(*) AS n, sum(cost) AS spend FROM ad_events WHERE url LIKE '%/note/%a_c%ref=s%' OR search_term ILIKE '%Yoga%TENT%';
SELECT advertiser_id, sum(char_length(url)) AS characters, avg(char_length(url)) AS url_length, count(*) AS n FROM ad_events WHERE url <> '' GROUP BY advertiser_id HAVING count(*) > 50 ORDER BY characters DESC, advertiser_id LIMIT 25;
SELECT regexp_replace(url, '/note/[0-9a-f]+[?].*', '') AS section, count(*) AS n, avg(char_length(url)) AS url_length, min(url) AS first_url FROM ad_events GROUP BY 1 ORDER BY n DESC, section LIMIT 25;
SELECT left(search_term, position(' ' IN search_term) - 1) AS first_word, count(*) AS n, sum(clicks) AS clicked FROM ad_events WHERE search_term <> '' GROUP BY 1 ORDER BY n DESC, first_word;
SELECT ad_type, count(*) AS relevant, sum(clicks) AS clicked FROM ad_events WHERE search_term <> '' AND position(left(search_term, 3) IN url) > 0 GROUP BY ad_type ORDER BY ad_type;
SELECT concat(upper(os), ':', replace(city, 'city-', '#'), ':', right(url, 3)) AS tag, count(*) AS n FROM ad_events GROUP BY 1 ORDER BY n DESC, tag LIMIT 10;
-- 32 to 36: the top rows of the whole table, most of them with every column.
SELECT * FROM ad_events WHERE url LIKE '%guitar%' ORDER BY event_time, user_id, creative_id LIMIT 10;
SELECT * FROM ad_events WHERE dwell_ms IS NOT NULL ORDER BY dwell_ms DESC, user_id, event_time LIMIT 100;
SELECT * FROM ad_events ORDER BY url DESC, event_time DESC, user_id LIMIT 10;
SELECT * FROM ad_events WHERE user_id = 1563818504111268984 ORDER BY event_time DESC, creative_id LIMIT 20;
SELECT cost * impressions AS billed, event_time, user_id, city, search_term, url FROM ad_events WHERE os <> 'web' ORDER BY billed DESC, event_time, user_id LIMIT 50;
-- 37 to 41: windows. A visit, which ends after 30 idle minutes.
SELECT os, count(*) AS events, sum(CASE WHEN nth = 1 OR event_time > previous_time + INTERVAL '30' MINUTE THEN 1 ELSE 0 END) AS visits FROM (SELECT os, event_time, row_number() OVER (PARTITION BY user_id ORDER BY event_time) AS nth, lag(event_time) OVER (PARTITION BY user_id ORDER BY event_time) AS previous_time FROM ad_events) t GROUP BY os ORDER BY os;
-- Events after an advertiser's running spend passed a hundredth of the day's budget.
SELECT a.tier, count(*) AS late_events, sum(e.cost) AS late_spend FROM (SELECT advertiser_id, cost, sum(cost) OVER (PARTITION BY advertiser_id, dt ORDER BY event_time) AS so_far FROM ad_events) e JOIN advertisers a ON a.advertiser_id = e.advertiser_id WHERE e.so_far * 100 > a.daily_budget GROUP BY a.tier ORDER BY 1;
-- The last ad that each person saw.
SELECT ad_type, count(*) AS people, sum(cost) AS spend FROM (SELECT ad_type, cost, row_number() OVER (PARTITION BY user_id ORDER BY event_time DESC, ad_type, cost) AS recency FROM ad_events) t WHERE recency = 1 GROUP BY ad_type ORDER BY ad_type;
-- Each campaign's spend over its last seven active days.
SELECT campaign_id, dt, spend, sum(spend) OVER (PARTITION BY campaign_id ORDER BY dt ROWS BETWEEN 6 PRECEDING AND CURRENT ROW) AS recent_spend FROM (SELECT campaign_id, dt, sum(cost) AS spend FROM ad_events GROUP BY campaign_id, dt) t ORDER BY recent_spend DESC, campaign_id, dt LIMIT 20;
-- Views that lasted over twice their creative's mean.
SELECT age, count(*) AS long_views FROM (SELECT age, dwell_ms, sum(dwell_ms) OVER (PARTITION BY creative_id) AS total, count(*) OVER (PARTITION BY creative_id) AS n FROM ad_events WHERE dwell_ms IS NOT NULL) t WHERE dwell_ms * n > 2 * total GROUP BY age ORDER BY age;
-- 42 to 45: self-joins. What people saw in the week before they bought.
SELECT seen.ad_type AS seen_type, count(*) AS touches, count(DISTINCT bought.user_id) AS buyers FROM ad_events bought JOIN ad_events seen ON seen.user_id = bought.user_id WHERE bought.conversions = 1 AND seen.event_time < bought.event_time AND seen.event_time >= bought.event_time - INTERVAL '7' DAY GROUP BY seen.ad_type ORDER BY 1;
-- The audience that two kinds of ad share.
WITH audience AS (SELECT DISTINCT user_id, ad_type FROM ad_events WHERE dt >= DATE '2026-03-16') SELECT a.ad_type AS first_type, b.ad_type AS second_type, count(*) AS people FROM audience a JOIN audience b ON b.user_id = a.user_id AND a.ad_type < b.ad_type GROUP BY 1, 2 ORDER BY 1, 2;
-- Units whose spend doubled overnight.
WITH daily AS (SELECT unit_id, extract(DAY FROM dt) AS d, sum(cost) AS spend FROM ad_events GROUP BY 1, 2) SELECT later.d AS day_of_month, count(*) AS units, sum(later.spend - earlier.spend) AS growth FROM daily earlier JOIN daily later ON later.unit_id = earlier.unit_id AND later.d = earlier.d + 1 WHERE later.spend > 2 * earlier.spend GROUP BY 1 ORDER BY 1;
-- Clicks by people who never bought from that advertiser.
SELECT c.gender, count(*) AS idle_clicks, sum(c.cost) AS spend FROM ad_events c WHERE c.clicks > 0 AND NOT EXISTS (SELECT 1 FROM ad_events b WHERE b.user_id = c.user_id AND b.advertiser_id = c.advertiser_id AND b.conversions > 0) GROUP BY c.gender ORDER BY 1;
-- 46 and 47: funnels. A feed ad, then a search, then a click, each joined to the step before.
WITH fed AS (SELECT user_id AS person, min(event_time) AS reached FROM ad_events WHERE ad_type = 'feed' GROUP BY user_id), searched AS (SELECT e.user_id AS person, min(e.event_time) AS reached FROM ad_events e JOIN fed ON fed.person = e.user_id WHERE e.search_term <> '' AND e.event_time > fed.reached GROUP BY e.user_id), clicked AS (SELECT DISTINCT e.user_id AS person FROM ad_events e JOIN searched ON searched.person = e.user_id WHERE e.clicks > 0 AND e.event_time > searched.reached) SELECT count(*) AS saw_feed, count(searched.person) AS then_searched, count(clicked.person) AS then_clicked FROM fed LEFT JOIN searched ON searched.person = fed.person LEFT JOIN clicked ON clicked.person = fed.person;
-- How far people got with each industry.
SELECT industry, count(*) AS saw, sum(stayed) AS stayers, sum(stayed * clicked) AS clickers, sum(stayed * clicked * bought) AS buyers FROM (SELECT a.industry AS industry, e.user_id, max(CASE WHEN e.dwell_ms >= 5000 THEN 1 ELSE 0 END) AS stayed, max(e.clicks) AS clicked, max(e.conversions) AS bought FROM ad_events e JOIN advertisers a ON a.advertiser_id = e.advertiser_id GROUP BY a.industry, e.user_id) t GROUP BY industry ORDER BY industry;
-- 48 and 49: plain scans, for extremes and for many sums.
SELECT min(event_time) AS earliest, max(event_time) AS latest, min(user_id) AS lowest_user, max(cost) AS highest_cost, count(dwell_ms) AS timed FROM ad_events;
SELECT sum(age) AS s0, sum(age + 1) AS s1, sum(age + 2) AS s2, sum(age + 3) AS s3, sum(age * impressions) AS s4, sum(age * clicks) AS s5, sum(dwell_ms) AS s6, sum(dwell_ms + 1) AS s7, sum(dwell_ms + age) AS s8, sum(dwell_ms * impressions) AS s9, sum(cost * 2) AS s10, sum(cost * impressions) AS s11 FROM ad_events;
