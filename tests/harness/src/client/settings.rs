//! Changing settings.

use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};

use super::{Client, Outcome, outcome, text};

/// What to do to a key.
#[derive(Clone, Copy, Debug)]
pub enum Edit<'a> {
    Set(&'a str, &'a str),
    Delete(&'a str),
    Append(&'a str, &'a str),
    Subtract(&'a str, &'a str),
}

pub fn edit_request(
    resource_type: i8,
    name: &str,
    edits: &[Edit],
) -> IncrementalAlterConfigsRequest {
    let config = |edit: &Edit| {
        let (operation, key, value) = match *edit {
            Edit::Set(key, value) => (0, key, Some(value)),
            Edit::Delete(key) => (1, key, None),
            Edit::Append(key, value) => (2, key, Some(value)),
            Edit::Subtract(key, value) => (3, key, Some(value)),
        };
        AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(text(key))
            .with_value(value.map(text))
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(text(name))
        .with_configs(edits.iter().map(config).collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

impl Client {
    pub const LOGGER_RESOURCE: i8 = 8;
    pub const GROUP_RESOURCE: i8 = 32;
    /// The name of the broker resource that stands for all brokers.
    pub const ALL_BROKERS: &str = "";

    /// Kafka may answer before the change shows.
    #[track_caller]
    pub fn edit(&mut self, resource_type: i8, name: &str, edits: &[Edit]) -> Outcome {
        outcome(self.ask(&edit_request(resource_type, name, edits)).responses[0].error_code)
    }
}
