//! `nexmark-events COUNT FOLDER` writes `people.raw`, `auctions.raw` and `bids.raw`: CSV without a header, with times
//! in milliseconds.

use std::path::Path;

use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::Event;

/// 2024-03-04T09:00:00Z. The default is the present, which would make each run's events others.
const FIRST_TIME: u64 = 1_709_542_800_000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [count, folder] = &arguments[..] else { return Err("give a count of events and a folder".into()) };
    let writer = |name: &str| csv::Writer::from_path(Path::new(folder).join(name));
    let mut people = writer("people.raw")?;
    let mut auctions = writer("auctions.raw")?;
    let mut bids = writer("bids.raw")?;
    let config = NexmarkConfig { base_time: FIRST_TIME, ..NexmarkConfig::default() };
    for event in EventGenerator::new(config).take(count.parse()?) {
        match event {
            Event::Person(p) => people.serialize((
                p.id,
                p.name,
                p.email_address,
                p.credit_card,
                p.city,
                p.state,
                p.date_time,
                p.extra,
            ))?,
            Event::Auction(a) => auctions.serialize((
                a.id,
                a.item_name,
                a.description,
                a.initial_bid,
                a.reserve,
                a.date_time,
                a.expires,
                a.seller,
                a.category,
                a.extra,
            ))?,
            Event::Bid(b) => bids.serialize((b.auction, b.bidder, b.price, b.channel, b.url, b.date_time, b.extra))?,
        }
    }
    for mut file in [people, auctions, bids] {
        file.flush()?;
    }
    Ok(())
}
