//! When a certificate is valid, and when it is time to worry.

use serde::{Deserialize, Serialize};
use x509_parser::pem::Pem;

/// The time that an operator gets to replace a certificate by hand.
const NOTICE_SECONDS: i64 = 30 * 24 * 3600;

/// In seconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Validity {
    pub from: i64,
    pub until: i64,
}

pub struct Parsed {
    pub validity: Validity,
    /// No authority of the cluster has signed it.
    pub is_self_signed: bool,
}

/// The certificates in PEM text, in their order. Keys are passed over.
pub fn parse(text: &[u8]) -> Vec<Parsed> {
    let blocks = Pem::iter_from_buffer(text).flatten();
    let parse = |block: Pem| {
        let certificate = block.parse_x509().ok()?;
        let (validity, issuer) = (certificate.validity(), certificate.issuer());
        Some(Parsed {
            validity: Validity {
                from: validity.not_before.timestamp(),
                until: validity.not_after.timestamp(),
            },
            // The kubelet signs its own with a throw-away authority called HOST-ca@TIME.
            is_self_signed: issuer == certificate.subject() || issuer.to_string().contains("-ca@"),
        })
    };
    blocks.filter(|block| block.label == "CERTIFICATE").filter_map(parse).collect()
}

impl Validity {
    pub fn has_expired(self, now: i64) -> bool {
        now > self.until
    }

    /// The kubelet rotates a certificate between 70% and 90% of its life.
    pub fn is_overdue(self, is_rotated: bool, now: i64) -> bool {
        let notice =
            if is_rotated { self.until.saturating_sub(self.from) / 10 } else { NOTICE_SECONDS };
        now > self.until.saturating_sub(notice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 24 * 3600;

    #[test]
    fn a_rotated_certificate_is_overdue_after_nine_tenths_and_another_30_days_before_its_end() {
        let of_1000_days = Validity { from: 0, until: 1000 * DAY };
        let is_overdue = |is_rotated, day| of_1000_days.is_overdue(is_rotated, day * DAY);
        assert_eq!([900, 901].map(|day| is_overdue(true, day)), [false, true]);
        assert_eq!([970, 971].map(|day| is_overdue(false, day)), [false, true]);
    }
}
