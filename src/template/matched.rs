//! The templates that apply to one path, each with the values of that path's parameters.

use super::{RouteTemplate, Values};
use crate::model::TagList;

#[derive(Default)]
pub struct Templates<'a>(Vec<Match<'a>>);

struct Match<'a> {
    templates: &'a [RouteTemplate],
    parameters: Vec<(String, String)>,
}

impl<'a> Templates<'a> {
    /// Templates that use no parameters.
    pub fn of(templates: &'a [RouteTemplate]) -> Self {
        Self(vec![Match { templates, parameters: Vec::new() }])
    }

    pub fn add(&mut self, templates: &'a [RouteTemplate], parameters: Vec<(String, String)>) {
        let is_same =
            |known: &Match<'_>| std::ptr::eq(known.templates, templates) && known.parameters == parameters;
        if !templates.is_empty() && !self.0.iter().any(is_same) {
            self.0.push(Match { templates, parameters });
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &'a RouteTemplate> {
        self.0.iter().flat_map(|found| found.templates)
    }

    fn with_values<'v>(
        &'v self,
        values: Values<'v>,
    ) -> impl Iterator<Item = (&'a RouteTemplate, Values<'v>)> {
        self.0.iter().flat_map(move |Match { templates, parameters }| {
            templates.iter().map(move |template| (template, Values { parameters, ..values }))
        })
    }

    /// Adds all the tags that they give. Fails with the first template that cannot say which it gives.
    pub fn add_tags_of_read(&self, values: Values<'_>, tags: &mut TagList) -> Result<(), &'a RouteTemplate> {
        let mut unfilled = None;
        for (template, values) in self.with_values(values) {
            if template.add_tags_of_read(values, tags).is_err() {
                unfilled.get_or_insert(template);
            }
        }
        unfilled.map_or(Ok(()), Err)
    }

    pub fn tags_of_write(&self, values: Values<'_>) -> TagList {
        let mut tags = TagList::default();
        self.with_values(values).for_each(|(template, values)| template.add_tags_of_write(values, &mut tags));
        tags
    }
}
