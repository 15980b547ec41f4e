//! A set of names that a connection keeps, in no more room than they need.

/// In order, and each once.
#[derive(Default, PartialEq)]
pub(crate) struct Names(Box<[Box<str>]>);

impl Names {
    pub fn contains(&self, name: &str) -> bool {
        self.0.binary_search_by(|held| (**held).cmp(name)).is_ok()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|name| &**name)
    }
}

impl<'a> FromIterator<&'a str> for Names {
    fn from_iter<I: IntoIterator<Item = &'a str>>(names: I) -> Self {
        let mut names = Vec::from_iter(names);
        names.sort_unstable();
        names.dedup();
        Self(names.iter().map(|&name| name.into()).collect())
    }
}
