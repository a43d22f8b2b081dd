//! A route's templates, such as `author:{$..author.id} | authors`, filled in from a request and its response.

use super::field::{Certainty, Part, Values};
use super::json::{Document, Outline};
use super::selector;
use super::{Template, TemplateError};
use crate::model::{KeyBuilder, Partition, TagList};

const OR: &str = " | ";

#[derive(Debug)]
pub struct RouteTemplate {
    pub source: String,
    alternatives: Vec<Alternative>,
}

#[derive(Debug)]
struct Alternative(Vec<Part>);

/// A template cannot say which tags a read has.
#[derive(Debug, PartialEq)]
pub struct Unfilled;

impl RouteTemplate {
    /// `parameters` are the names in the route's path.
    pub fn parse(source: &str, parameters: &[&str]) -> Result<Self, TemplateError> {
        let mut alternatives = Vec::new();
        let mut rest = Some(source);
        while let Some(text) = rest {
            let (template, after) =
                Template::parse_until(text, Some(OR)).map_err(|error| error.within(source))?;
            let parts = template.0.into_iter().map(|piece| Part::new(piece, parameters));
            alternatives.push(Alternative(parts.collect::<Result<_, _>>()?));
            rest = after;
        }
        Ok(Self { source: source.to_owned(), alternatives })
    }

    fn parts(&self) -> impl Iterator<Item = &Part> {
        self.alternatives.iter().flat_map(|alternative| &alternative.0)
    }

    pub fn reads_body(&self) -> bool {
        self.parts().any(|part| matches!(part, Part::Body(_)))
    }

    /// The parts of a body that any of these may read.
    pub fn outline<'a>(templates: impl IntoIterator<Item = &'a Self>) -> Outline {
        let trail = |part: &Part| match part {
            Part::Body(selector) => Some(selector.trail.clone()),
            _ => None,
        };
        Outline(templates.into_iter().flat_map(Self::parts).filter_map(trail).collect())
    }

    pub fn reads_identity(&self) -> bool {
        self.parts().any(|part| matches!(part, Part::Identity))
    }

    pub fn reads_query(&self) -> bool {
        self.parts().any(|part| matches!(part, Part::Query { .. } | Part::HasQuery(_)))
    }

    /// Adds a read's tags: those of each alternative, up to the first whose values are certain.
    pub fn add_tags_of_read(&self, values: Values<'_>, tags: &mut TagList) -> Result<(), Unfilled> {
        let mut is_tagged = false;
        for alternative in &self.alternatives {
            match alternative.fill(values, tags) {
                None => {}
                Some(Certainty::Certain) => return Ok(()),
                Some(Certainty::Unusual) => is_tagged = true,
                Some(Certainty::Doubtful) => is_tagged = false,
                Some(Certainty::Unknown) => return Err(Unfilled),
            }
        }
        if is_tagged || self.finds_only_empty_arrays(values) { Ok(()) } else { Err(Unfilled) }
    }

    /// Adds what a write invalidates. Where its values cannot be told, that is any tag that they could give.
    pub fn add_tags_of_write(&self, values: Values<'_>, tags: &mut TagList) {
        let before = tags.len();
        for alternative in &self.alternatives {
            match alternative.fill(values, tags) {
                None | Some(Certainty::Unusual) => {}
                Some(Certainty::Certain) => return,
                Some(Certainty::Doubtful | Certainty::Unknown) => alternative.add_any_tag(tags),
            }
        }
        if tags.len() == before && !self.finds_only_empty_arrays(values) {
            self.add_any_tag(tags);
        }
    }

    /// Names every tag that it could give, whatever the values.
    pub fn add_any_tag(&self, tags: &mut TagList) {
        self.alternatives.iter().for_each(|alternative| alternative.add_any_tag(tags));
    }

    /// Whether an alternative gives no tag only because the lists that it reads have no items.
    fn finds_only_empty_arrays(&self, values: Values<'_>) -> bool {
        self.alternatives.iter().any(|Alternative(parts)| {
            let mut empty = parts.iter().filter(|part| part.values(values).0.is_empty()).peekable();
            empty.peek().is_some() && empty.all(|part| part.ends_in_empty_arrays(values))
        })
    }

    /// The first alternative whose fields each have exactly one value in `answer`.
    ///
    /// Only a missing value leads on to the next one. Callers with several roles, or with one that is an
    /// object, would otherwise all join in the fallback.
    pub fn partition(&self, answer: &Document) -> Option<Partition> {
        for (place, Alternative(parts)) in self.alternatives.iter().enumerate() {
            let mut digest = KeyBuilder::default();
            let mut text = String::new();
            let mut is_complete = true;
            digest.part((place as u64).to_le_bytes());
            for part in parts {
                match part {
                    Part::Text(literal) => text.push_str(literal),
                    Part::Body(selector) => match selector.all_but_null(answer)[..] {
                        [] => is_complete = false,
                        [value] if value == "" => is_complete = false,
                        [value] if selector::is_scalar(value) => {
                            digest.part(value.to_string());
                            text.push_str(&selector::text(value));
                        }
                        _ => return None,
                    },
                    _ => return None,
                }
            }
            if is_complete {
                return Some(Partition { digest: digest.finish(), text });
            }
        }
        None
    }
}

impl Alternative {
    /// Adds the tags that it gives, and says how far they can be trusted. `None` if a field's value is absent.
    fn fill(&self, values: Values<'_>, tags: &mut TagList) -> Option<Certainty> {
        let (choices, certainties): (Vec<_>, Vec<_>) = self.0.iter().map(|part| part.values(values)).unzip();
        let is_absent = |(choice, certainty): (&Vec<String>, &Certainty)| {
            choice.is_empty() && *certainty == Certainty::Certain
        };
        if choices.iter().zip(&certainties).any(is_absent) {
            return None;
        }
        let Some(filled) = super::combinations(&choices) else { return Some(Certainty::Unknown) };
        let has_letters = |(part, choice): (&Part, &Vec<String>)| {
            part.literal_text().is_none() && choice.iter().any(|value| value.contains(char::is_alphabetic))
        };
        let before = tags.len();
        // A database may compare such a value without regard to case.
        let add = if self.0.iter().zip(&choices).any(has_letters) {
            TagList::add_text_and_its_lower_case
        } else {
            TagList::add_text
        };
        filled.iter().for_each(|text| add(tags, text));
        certainties
            .into_iter()
            .max()
            .filter(|certainty| *certainty != Certainty::Certain || tags.len() > before)
    }

    fn add_any_tag(&self, tags: &mut TagList) {
        super::add_any_tag(&Vec::from_iter(self.0.iter().map(Part::literal_text)), tags);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::template::Input;

    /// The tags of a read, if it can be stored, and of a write. `body` is `None` if it could not be had.
    fn tags(source: &str, query: &str, body: Option<&str>) -> (Option<String>, String) {
        let template = RouteTemplate::parse(source, &["id"]).unwrap();
        let document = Document::of_body(body.map(str::as_bytes), &Outline::whole());
        let parameters = &[("id".to_owned(), "7".to_owned())];
        let values =
            Values { parameters, query: Some(query), body: document.as_ref(), identity: Input::Absent };
        let (mut read, mut written) = (TagList::default(), TagList::default());
        let is_stored = template.add_tags_of_read(values, &mut read).is_ok();
        template.add_tags_of_write(values, &mut written);
        let text = |tags: TagList| Vec::from_iter(tags.deduplicated().iter()).join(", ");
        (is_stored.then(|| text(read)), text(written))
    }

    #[test]
    fn known_values_give_a_tag_each() {
        for (source, expected) in
            [("a:{id}", "a:7"), ("a:{query.q}", "a:1, a:2"), ("a:{$[*].id}", "a:3, a:4")]
        {
            let filled = tags(source, "q=1&q=2", Some(r#"[{"id":3},{"id":4}]"#));
            assert_eq!(filled, (Some(expected.into()), expected.into()), "{source}");
        }
    }

    #[test]
    fn an_absent_value_leads_on_to_the_alternative() {
        assert_eq!(tags("a:{query.q} | b", "other=1", None).0.as_deref(), Some("b"));
        assert_eq!(tags("a:{$.id} | b", "", Some("{}")).0.as_deref(), Some("b"));
        assert_eq!(tags("a:{query.q}", "", None).0, None);
    }

    #[test]
    fn a_blank_beside_a_value_may_mean_that_value_or_no_filter() {
        for source in ["a:{query.q} | b", "a:{#query.q} | b"] {
            assert_eq!(tags(source, "q=&q=7", None).0.as_deref(), Some("a:7, b"));
            assert_eq!(tags(source, "q=", None).0.as_deref(), Some("b"));
        }
    }

    #[test]
    fn an_unknown_value_keeps_a_read_from_being_stored_and_widens_a_write() {
        for body in [None, Some(r#"{"id":"#)] {
            assert_eq!(tags("a:{$.id}:x | b", "", body), (None, "tags like a:*:x, b".into()), "{body:?}");
        }
    }
}
