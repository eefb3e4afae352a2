//! A fact is known, was not read, or could not be read: safety rule 11.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Fact<T> {
    #[serde(rename = "Ok")]
    Known(T),
    /// No check that ran needs it.
    #[default]
    NotRead,
    #[serde(rename = "Err")]
    Failed(String),
}

impl<T> Fact<T> {
    pub fn known(&self) -> Option<&T> {
        if let Self::Known(value) = self { Some(value) } else { None }
    }

    pub fn known_mut(&mut self) -> Option<&mut T> {
        if let Self::Known(value) = self { Some(value) } else { None }
    }

    /// The value, or why there is none.
    pub fn get(&self) -> Result<&T, &str> {
        match self {
            Self::Known(value) => Ok(value),
            Self::NotRead => Err("it was not read"),
            Self::Failed(why) => Err(why),
        }
    }
}

impl<T: Default> Fact<T> {
    /// For a field that a stored snapshot lacks: its writer took it to be empty.
    pub(super) fn empty() -> Self {
        Self::Known(T::default())
    }
}

/// The reason has the error's causes too.
impl<T, E: Display> From<Result<T, E>> for Fact<T> {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(|error| Self::Failed(format!("{error:#}")), Self::Known)
    }
}

/// For the fields in which snapshots of format 1 hold a known value as it is, without `Ok`.
pub(super) mod bare {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Fact;

    pub fn serialize<T: Serialize, S: Serializer>(
        fact: &Fact<T>,
        out: S,
    ) -> Result<S::Ok, S::Error> {
        match fact {
            Fact::Known(value) => value.serialize(out),
            missing => missing.serialize(out),
        }
    }

    pub fn deserialize<'de, T, D>(input: D) -> Result<Fact<T>, D::Error>
    where
        T: Deserialize<'de>,
        D: Deserializer<'de>,
    {
        #[derive(Deserialize)]
        enum Missing {
            NotRead,
            Err(String),
        }

        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Stored<T> {
            Missing(Missing),
            Known(T),
            Null,
        }

        Ok(match Stored::deserialize(input)? {
            Stored::Known(value) => Fact::Known(value),
            Stored::Missing(Missing::Err(why)) => Fact::Failed(why),
            Stored::Missing(Missing::NotRead) | Stored::Null => Fact::NotRead,
        })
    }
}
