//! Queries whose state outgrows their memory give the rows that stock operators give with plenty.

use crate::server::{Server, Shape, in_each_shape};

const SETUP: [&str; 4] = [
    "CREATE TABLE digits (d INT)",
    "INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)",
    "CREATE TABLE t (n INT, scattered BIGINT, url STRING, wide DECIMAL(38, 1), real_value DOUBLE, flag INT)
     DUPLICATE KEY (n) DISTRIBUTED BY HASH (n) BUCKETS 3",
    "INSERT INTO t
     SELECT n, nullif(n * 7919 % 70001, n % 9) * 1000000007, if(n % 11 = 0, NULL, concat('https://example.com/', n * 31 % 90001)),
            if(n % 1000 = 0, 1e25, n % 80000), n % 60000 / 4, n % 3
     FROM (SELECT a.d + b.d * 10 + c.d * 100 + d.d * 1000 + e.d * 10000 AS n FROM digits a, digits b, digits c, digits d, digits e) s",
];

/// Each holds several megabytes.
const QUERIES: [&str; 10] = [
    "SELECT count(*), sum(c * c), sum(s), max(u) FROM (SELECT count(*) c, sum(wide) s, min(url) u FROM t GROUP BY scattered) g",
    "SELECT count(DISTINCT url), count(DISTINCT scattered) FROM t",
    "SELECT count(*), sum(a.n * b.flag), max(b.url) FROM t a JOIN t b ON a.scattered = b.scattered AND a.n <= b.n",
    "SELECT count(*), count(a.n), count(b.n), sum(a.flag * b.n) FROM t a FULL JOIN t b ON a.url = b.url AND a.flag <> b.flag",
    "SELECT count(*), sum(a.n) FROM t a WHERE NOT EXISTS (SELECT 1 FROM t b WHERE b.wide = a.wide AND b.n > a.n)",
    "SELECT b.url, count(*) FROM t a LEFT JOIN t b ON a.real_value = b.real_value GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5",
    "SELECT sum(r * n), sum(s) FROM (SELECT n, rank() OVER w r, sum(flag) OVER w s FROM t WINDOW w AS (PARTITION BY n % 500 ORDER BY url)) w",
    "SELECT count(*), sum(n) FROM (SELECT n, row_number() OVER (PARTITION BY url ORDER BY n DESC) r FROM t) w WHERE r = 1",
    "SELECT url, wide, n FROM t ORDER BY url DESC, wide, n",
    "SELECT flag, url IS NULL FROM t ORDER BY 1, 2",
];

in_each_shape!(queries_spill_to_fit_their_memory);

fn queries_spill_to_fit_their_memory(shape: Shape) {
    let (server, mut tight) = Server::with_database(shape);
    SETUP.iter().for_each(|statement| _ = tight.run(statement));
    let mut stock = server.frontends[0].ports.client_in(&tight.lines("SELECT database()")[0]);
    stock.run("SET enable_fast_paths = false");
    // A backend needs room for the rows that the others send it.
    let limit = if server.frontends.len() > 1 { 6_000_000 } else { 2_200_000 };
    tight.run(&format!("SET query_mem_limit = {limit}, distributed_min_rows = 0"));
    for query in QUERIES {
        assert!(tight.lines(query) == stock.lines(query), "{query}");
    }
    if server.frontends.len() == 1 {
        let one_partition = "SELECT max(r) FROM (SELECT rank() OVER (PARTITION BY flag DIV 3 ORDER BY url) r FROM t) w";
        assert!(tight.error(one_partition).to_string().contains("more memory than query_mem_limit"));
    }
}
