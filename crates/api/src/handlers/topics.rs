//! CreateTopics, DeleteTopics and CreatePartitions.

use std::collections::BTreeMap;

use klamm_config::default_min_insync_replicas;
use klamm_metadata::TopicSettings;
use klamm_metadata::request::{
    CreatePartitions, CreateTopics, CreatedTopic, DeleteTopics, Layout, NewPartitions, NewTopic,
    TopicRef,
};
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use klamm_protocol::messages::create_topics_request::CreatableTopic;
use klamm_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use klamm_protocol::messages::delete_topics_request::DeleteTopicState;
use klamm_protocol::messages::delete_topics_response::DeletableTopicResult;
use klamm_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest,
    CreateTopicsResponse, DeleteTopicsRequest, DeleteTopicsResponse,
};
use klamm_types::{NodeId, TopicId};

use super::topic_name;
use crate::call::Call;
use crate::codes::Problem;
use crate::control::deadline;

const FIRST_WITH_DELETION_DISABLED: i16 = 3;

/// One item for each key, with a problem if the request has that key more than once.
fn distinct<T, K: Ord>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<(T, Result<(), Problem>)> {
    let mut places = BTreeMap::new();
    let mut firsts = Vec::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert(firsts.len());
        match firsts.get_mut(place) {
            Some((_, once)) => *once = Err(invalid("The request names this topic more than once.")),
            None => firsts.push((item, Ok(()))),
        }
    }
    firsts
}

fn invalid(message: &str) -> Problem {
    Problem::new(ErrorCode::InvalidRequest, message)
}

fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|broker| NodeId(broker.0)).collect()
}

pub(crate) async fn create(call: &Call<'_>, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let asked = distinct(request.topics, |topic| topic.name.clone());
    let new: Vec<_> = asked
        .iter()
        .map(|(topic, once)| once.clone().and_then(|()| new_topic(call, topic)))
        .collect();
    let question = |topics| CreateTopics { topics, validate_only: request.validate_only };
    let results = call.api.ask_each(new.clone(), question, deadline(request.timeout_ms)).await;

    let results = asked.into_iter().zip(new).zip(results).map(|(((topic, _), new), result)| {
        let entry = CreatableTopicResult::default().with_name(topic.name);
        match result.and_then(|created| Ok((new?, created))) {
            Ok((new, created)) => {
                let id = if request.validate_only { TopicId::default() } else { new.id };
                describe_created(call, entry.with_topic_id(id.into()), &new.settings, created)
            }
            Err(problem) => {
                entry.with_error_code(problem.code.code()).with_error_message(problem.message())
            }
        }
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

fn new_topic(call: &Call<'_>, topic: &CreatableTopic) -> Result<NewTopic, Problem> {
    let name = topic.name.parse();
    let name = name.map_err(|why| Problem::new(ErrorCode::InvalidTopicException, why))?;
    let mut settings = TopicSettings::new();
    for setting in &topic.configs {
        let no_value = || Problem::new(ErrorCode::InvalidConfig, "A topic setting cannot be null.");
        settings.insert(
            setting.name.to_string(),
            setting.value.as_ref().ok_or_else(no_value)?.to_string(),
        );
    }

    let partitions = Some(topic.num_partitions).filter(|&count| count != -1);
    let replication_factor = Some(topic.replication_factor).filter(|&count| count != -1);
    let layout = if topic.assignments.is_empty() {
        call.api.layout(partitions, replication_factor)
    } else if partitions.is_some() || replication_factor.is_some() {
        return Err(invalid(
            "With an assignment, the partitions and replication factor must be -1.",
        ));
    } else {
        let by_index: BTreeMap<_, _> = topic
            .assignments
            .iter()
            .map(|a| (a.partition_index, node_ids(&a.broker_ids)))
            .collect();
        if !by_index.keys().copied().eq(0..topic.assignments.len() as i32) {
            let message = "The assigned partitions must be numbered from 0, each once.";
            return Err(Problem::new(ErrorCode::InvalidReplicaAssignment, message));
        }
        Layout::Explicit(by_index.into_values().collect())
    };
    Ok(NewTopic { id: TopicId::random(), name, layout, settings })
}

fn describe_created(
    call: &Call<'_>,
    entry: CreatableTopicResult,
    settings: &TopicSettings,
    created: CreatedTopic,
) -> CreatableTopicResult {
    let min_isr = default_min_insync_replicas(created.replication_factor.unsigned_abs().into());
    let described = call.api.settings.current().describe_topic(settings, min_isr);
    let configs = described.into_iter().map(|setting| {
        CreatableTopicConfigs::default()
            .with_name(setting.name.into())
            .with_value(setting.value.map(Into::into))
            .with_read_only(setting.read_only)
            .with_config_source(setting.source.into())
            .with_is_sensitive(setting.sensitive)
    });
    entry
        .with_error_message(None)
        .with_num_partitions(created.partitions)
        .with_replication_factor(created.replication_factor)
        .with_configs(Some(configs.collect()))
}

pub(crate) async fn delete(call: &Call<'_>, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let by_name = |name| DeleteTopicState::default().with_name(Some(name));
    let targets = request.topic_names.into_iter().map(by_name).chain(request.topics).collect();
    let asked =
        distinct(targets, |target: &DeleteTopicState| (target.name.clone(), target.topic_id));
    let is_enabled = call.api.settings.current().topics.delete_enabled;
    let check = |(target, once): &(DeleteTopicState, Result<(), Problem>)| {
        if !is_enabled {
            let code = match call.version {
                FIRST_WITH_DELETION_DISABLED.. => ErrorCode::TopicDeletionDisabled,
                _ => ErrorCode::InvalidRequest,
            };
            return Err(Problem::new(code, "delete.topic.enable is false."));
        }
        match (&target.name, TopicId::from_wire(target.topic_id)) {
            (Some(name), None) => once.clone().map(|()| TopicRef::Name(name.to_string())),
            (None, Some(id)) => once.clone().map(|()| TopicRef::Id(id)),
            _ => Err(invalid("Give either a topic's name or its id.")),
        }
    };
    let (checked, question) = (asked.iter().map(check).collect(), |topics| DeleteTopics { topics });
    let results = call.api.ask_each(checked, question, deadline(request.timeout_ms)).await;

    let results = asked.into_iter().zip(results).map(|((target, _), result)| match result {
        Ok((id, name)) => DeletableTopicResult::default()
            .with_name(Some(topic_name(&name)))
            .with_topic_id(id.into()),
        Err(problem) => DeletableTopicResult::default()
            .with_name(target.name)
            .with_topic_id(target.topic_id)
            .with_error_code(problem.code.code())
            .with_error_message(problem.message()),
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

pub(crate) async fn grow(
    call: &Call<'_>,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let asked = distinct(request.topics, |topic| topic.name.clone());
    let checked = asked.iter().map(|(topic, once)| {
        let assignments = topic.assignments.as_ref();
        let assignments =
            assignments.map(|all| all.iter().map(|a| node_ids(&a.broker_ids)).collect());
        let new = NewPartitions { topic: topic.name.to_string(), count: topic.count, assignments };
        once.clone().map(|()| new)
    });
    let checked = checked.collect();
    let question = |topics| CreatePartitions { topics, validate_only: request.validate_only };
    let results = call.api.ask_each(checked, question, deadline(request.timeout_ms)).await;

    let results = asked.into_iter().zip(results).map(|((topic, _), result)| {
        let entry = CreatePartitionsTopicResult::default().with_name(topic.name);
        match result {
            Ok(()) => entry,
            Err(problem) => {
                entry.with_error_code(problem.code.code()).with_error_message(problem.message())
            }
        }
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}
