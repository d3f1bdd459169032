//! URLs, against a server on loopback that serves only ranges.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use panewise_io::Source;

use crate::Folder;

const JOB: &str = "time=scheduled; size=1mo; label=end; lateness=unbounded; metric=count(*)";
const EXPECTED: &str = "2013-02-01T00:00:00-05:00,26483";

fn serve() -> String {
    let file = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/flights.parquet")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let request: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let range = request.iter().find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-'));
            let listing = format!(
                "<ListBucketResult><Contents><Key>days/1.parquet</Key><Size>{}</Size><LastModified>2024-01-01T00:00:00Z</LastModified></Contents></ListBucketResult>",
                file.len()
            );
            let (status, length, body) =
                match range.map(|(from, to)| (from.parse::<usize>().unwrap(), to.parse::<usize>().unwrap())) {
                    _ if request[0].contains("none.csv") => ("404 Not Found".into(), 0, &[][..]),
                    Some((from, to)) => (
                        format!("206 Partial Content\r\nContent-Range: bytes {from}-{to}/{}", file.len()),
                        to + 1 - from,
                        &file[from..=to],
                    ),
                    None if request[0].contains("list-type") => ("200 OK".into(), listing.len(), listing.as_bytes()),
                    None if request[0].starts_with("HEAD") && request[0].contains(".parquet") => {
                        ("200 OK".into(), file.len(), &[][..])
                    }
                    None => ("404 Not Found".into(), 0, &[][..]),
                };
            let head = format!(
                "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nETag: \"1\"\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\nConnection: close\r\n\r\n"
            );
            drop(stream.write_all(&[head.as_bytes(), body].concat()));
        }
    });
    address
}

/// S3's settings come from the environment, so the reading happens in a child with a clean one.
#[test]
fn http_and_s3_are_read_by_ranges() {
    if let Ok(address) = std::env::var("PANEWISE_TEST_SERVER") {
        for url in [
            &format!("{address}/1.parquet?token=secret"),
            "s3://bucket/days/1.parquet",
            "s3://bucket/days",
            "s3://bucket/days/*.parquet",
        ] {
            assert_eq!(Folder::new().run(JOB, Source::paths([url])).unwrap(), EXPECTED, "{url}");
        }
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let from_a_task = runtime.block_on(async { Folder::new().run(JOB, Source::paths(["s3://bucket/days"])) });
        assert_eq!(from_a_task.unwrap(), EXPECTED);
        return crate::assert_fails(
            Folder::new().run(JOB, Source::paths([format!("{address}/none.csv")])),
            &["none.csv", "404"],
        );
    }
    let address = serve();
    let settings = [
        ("PANEWISE_TEST_SERVER", &*address),
        ("AWS_ENDPOINT", &address),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_ACCESS_KEY_ID", "a"),
        ("AWS_SECRET_ACCESS_KEY", "b"),
    ];
    let child =
        Command::new(std::env::current_exe().unwrap()).arg("http_and_s3").env_clear().envs(settings).output().unwrap();
    assert!(
        child.status.success() && child.stdout.escape_ascii().to_string().contains("1 passed"),
        "{}",
        String::from_utf8_lossy(&child.stdout)
    );
}
