//! A job as each of two inputs sees it.

use super::{Job, Shape};
use crate::sides::Side;
use crate::{Error, Message, Result, message};

/// Each option that only probes of their own have, and the one that it takes the place of for them.
const OWN_OPTIONS: [(&str, &str); 3] = [("probe_time", "time"), ("probe_time_unit", "time_unit"), ("probe_key", "key")];

impl Job {
    /// This job with the time and the keys of one side.
    pub(crate) fn for_side(&self, side: Side) -> Result<Self> {
        let mut builder = self.to_builder();
        for (own, shared) in OWN_OPTIONS {
            if side == Side::Probes && !self.get(own).is_empty() {
                builder = builder.set_all(shared, self.get(own))?;
            }
        }
        Ok(Self { side: Some(side), ..builder.build()? })
    }

    /// An option that it has, and that needs probes which are an input of their own.
    pub(crate) fn option_for_probes(&self) -> Option<Message> {
        OWN_OPTIONS.iter().find(|(own, _)| !self.get(own).is_empty()).map(|(own, _)| Message::option(own))
    }

    /// The filter for one side alone.
    pub(crate) fn filter_of(&self, side: Side) -> Option<&str> {
        let Shape::Rolling(rolling) = &self.stage.shape else { return None };
        if side == Side::Events { rolling.event_filter.as_deref() } else { rolling.probe_filter.as_deref() }
    }

    /// An error in the option `name`, with the side that it was found on.
    pub(crate) fn on_side(&self, error: Error, name: &str) -> Error {
        let shared = Message::option(name);
        let own_name = format!("probe_{name}");
        let own = Message::option(&own_name);
        match self.side {
            None => error.within(shared),
            Some(Side::Probes) if !self.get(&own_name).is_empty() => error.within(own),
            Some(side) => {
                let rows = if side == Side::Events { "events" } else { "probes" };
                let advice = message!("Where the sides differ, {shared} is for the events and {own} for the probes");
                error.advising(&advice).within(message!("{shared}, in the {rows}"))
            }
        }
    }
}
