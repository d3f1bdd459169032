//! Telling URLs from paths, and showing them without their secrets.

/// Where a path that a user gave leads.
#[derive(Clone, Copy)]
pub(crate) enum Address<'a> {
    Local,
    /// `site` is `s3://bucket`. The key is taken as it is typed, without decoding.
    S3 {
        site: &'a str,
        key: &'a str,
    },
    Http,
    Kafka,
    Other {
        scheme: &'a str,
    },
}

impl<'a> Address<'a> {
    pub fn of(text: &'a str) -> Self {
        // One letter is a drive.
        let is_scheme =
            |scheme: &str| scheme.len() > 1 && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        let Some((scheme, rest)) = text.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) else {
            return Self::Local;
        };
        match scheme.to_lowercase().as_str() {
            "s3" | "s3a" => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                Self::S3 { site: &text[..text.len() - rest.len() + bucket.len()], key }
            }
            "http" | "https" => Self::Http,
            "kafka" => Self::Kafka,
            _ => Self::Other { scheme },
        }
    }

    pub fn is_local(self) -> bool {
        matches!(self, Self::Local)
    }
}

pub(crate) fn is_topic(path: impl AsRef<std::ffi::OsStr>) -> bool {
    matches!(Address::of(&path.as_ref().to_string_lossy()), Address::Kafka)
}

/// `text` with any URL in it cut at its query, and without its user and password.
pub(crate) fn without_secrets(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text.into() };
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    // A password may hold a slash, which leaves a colon that no port follows.
    let has_no_port = |(_, port): (&str, &str)| !port.chars().all(|c| c.is_ascii_digit());
    let rest = match authority.rfind('@') {
        Some(at) => &rest[at + 1..],
        None if authority.split_once(':').is_some_and(has_no_port) => {
            rest.split_once('@').map_or(rest, |(_, host)| host)
        }
        None => rest,
    };
    format!("{scheme}://{}", rest.split(['?', '#']).next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    #[test]
    fn secrets_are_cut() {
        for (url, shown) in [
            ("https://ann:pw@host:81/a@b.csv?sig=x@y#z", "https://host:81/a@b.csv"),
            ("http://host:81/a.csv?token=x@y", "http://host:81/a.csv"),
            ("label=s3://KEY:se/cr?et@bucket/a", "label=s3://bucket/a"),
            ("day=1/what?.csv", "day=1/what?.csv"),
        ] {
            assert_eq!(super::without_secrets(url), shown);
        }
    }
}
