"""Drives a node with PyMySQL. Takes the port; the root password is in MYSQL_PWD."""

import datetime
import decimal
import os
import sys

import pymysql
import pymysql.cursors

ROWS = [
    (
        1,
        'it\'s a "café" \\ 100%\n',
        decimal.Decimal("-12.50"),
        0.1,
        datetime.date(2030, 1, 2),
        datetime.datetime(2030, 1, 2, 3, 4, 5, 6),
        b"bytes",
    ),
    (2, None, None, None, None, None, None),
]


def connect() -> pymysql.Connection:
    return pymysql.connect(
        host="127.0.0.1",
        port=int(sys.argv[1]),
        user="root",
        password=os.environ["MYSQL_PWD"],
        database="shop",
    )


def main() -> None:
    with connect() as writer, connect() as reader:
        cursor = writer.cursor()
        cursor.execute(
            "CREATE TABLE typed (id INT, name STRING, price DECIMAL(9,2), ratio DOUBLE,"
            " day DATE, moment DATETIME, data VARBINARY(8))"
        )
        insert = "INSERT INTO typed VALUES (%s, %s, %s, %s, %s, %s, %s)"
        assert cursor.executemany(insert, ROWS) == len(ROWS)

        # PyMySQL turns autocommit off, which must not hold the rows back.
        assert not writer.get_autocommit()
        streaming = reader.cursor(pymysql.cursors.SSCursor)
        streaming.execute("SELECT * FROM typed ORDER BY id")
        rows = list(streaming)
        assert rows == ROWS, rows
        writer.commit()
        writer.rollback()

        try:
            cursor.execute("SELECT * FROM absent")
        except pymysql.ProgrammingError as error:
            assert error.args[0] == 1146, error
        else:
            raise AssertionError("an unknown table gave no error")
        writer.ping(reconnect=False)


if __name__ == "__main__":
    main()
