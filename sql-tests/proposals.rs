//! `information_schema.view_proposals` gives statements that run, and whose views then answer the logged queries.

use crate::client::Client;
use crate::server::{Server, Shape, in_each_shape};
use crate::views::answering_views;

in_each_shape!(proposed_views_answer_the_logged_queries);

const ROWS: usize = 6000;

fn events(shape: Shape) -> (Server, Client) {
    let (server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE e (id INT, shop INT, `the kind` STRING, at DATETIME, cost INT)");
    let row = |id: usize| {
        let (shop, kind, day, minute) = (id % 10, ["a", "it's", "c"][id % 3], id % 7 + 1, id % 1439);
        format!("{id}\t{shop}\t{kind}\t2026-03-0{day} {:02}:{:02}:00\t{}\n", minute / 60, minute % 60, id % 13)
    };
    server.ports.load("test", "e", "events", &(0..ROWS).map(row).collect::<String>());
    (server, client)
}

fn proposals(client: &mut Client, columns: &str) -> Vec<String> {
    client.lines(&format!("SELECT {columns} FROM information_schema.view_proposals ORDER BY runs DESC"))
}

fn proposed_views_answer_the_logged_queries(shape: Shape) {
    let (_server, mut client) = events(shape);
    let queries = [
        "SELECT `the kind`, sum(cost) FROM e WHERE shop = 3 GROUP BY 1 ORDER BY 1",
        "SELECT `THE KIND` k, SUM(x.cost) FROM test.e x WHERE shop IN (4, 5) GROUP BY k ORDER BY k",
        "SELECT shop, max(cost), count(*) FROM e GROUP BY shop HAVING min(cost) < 5 ORDER BY shop",
        "SELECT date_trunc('day', at) d, sum(if(`the kind` = 'it\\'s', cost, 0)) FROM e GROUP BY d ORDER BY d",
    ];
    let results = queries.map(|query| client.lines(query));
    assert_eq!(proposals(&mut client, "runs, table_name, table_rows"), [format!("3 e {ROWS}"), format!("1 e {ROWS}")]);
    let sane = "estimated_view_rows BETWEEN 5 AND 30 AND estimated_saving_ms <= time_spent_ms";
    assert_eq!(proposals(&mut client, sane), ["1", "1"]);

    let statements = proposals(&mut client, "ddl");
    assert!(statements[0].ends_with("GROUP BY `shop`, `the kind`"), "{statements:?}");
    statements.iter().for_each(|statement| _ = client.run(statement));
    assert_eq!(proposals(&mut client, "ddl"), [""; 0]);
    for (query, expected) in queries.iter().zip(results) {
        assert_eq!(answering_views(&client.explain(query).unwrap()).len(), 1, "{query}");
        assert_eq!(client.lines(query), expected);
    }
}

#[test]
fn no_view_is_proposed_that_could_not_be_made_or_would_save_little() {
    let (_server, mut client) = events(Shape::Alone);
    client.run("SET @least = 3");
    for query in [
        "SELECT id, sum(cost) FROM e GROUP BY id",
        "SELECT shop, cost FROM e WHERE shop = 1",
        "SELECT shop, group_concat(`the kind`) FROM e GROUP BY shop",
        "SELECT shop, sum(cost * rand()) FROM e GROUP BY shop",
        "SELECT shop, sum(cost > @least) FROM e GROUP BY shop",
        "SELECT a.shop, count(*) FROM e a JOIN e b USING (id) GROUP BY 1",
    ] {
        client.run(query);
        assert_eq!(proposals(&mut client, "ddl"), [""; 0], "{query}");
    }
    client.prepared_lines("SELECT count(*) FROM e WHERE shop = ?", &[1.into()]);
    client.run("ALTER TABLE e RENAME f");
    assert_eq!(proposals(&mut client, "table_name, estimated_view_rows"), ["f 10"]);
    client.run("ALTER TABLE f DROP COLUMN shop");
    assert_eq!(proposals(&mut client, "ddl"), [""; 0]);
}
