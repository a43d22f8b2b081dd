//! A value that is known, absent or unknown. "Could not find out" must never be taken for "there is none".

/// Something that had to be read or looked up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Input<T> {
    Known(T),
    /// There is none, as for a caller without credentials.
    Absent,
    /// There may be one, and it could not be found out.
    #[default]
    Unknown,
}

impl<T> Input<T> {
    pub fn as_ref(&self) -> Input<&T> {
        match self {
            Self::Known(value) => Input::Known(value),
            Self::Absent => Input::Absent,
            Self::Unknown => Input::Unknown,
        }
    }

    pub fn known(self) -> Option<T> {
        if let Self::Known(value) = self { Some(value) } else { None }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Input<U> {
        match self {
            Self::Known(value) => Input::Known(change(value)),
            Self::Absent => Input::Absent,
            Self::Unknown => Input::Unknown,
        }
    }
}
