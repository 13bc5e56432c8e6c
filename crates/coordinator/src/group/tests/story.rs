//! Runs the transcripts in `stories/`.
//!
//! A line is a command, and the indented lines under it are all that it causes: first the records
//! that it writes, then the replies that it releases. `== title` starts afresh. There is one group,
//! whose clients remember the member id and generation that they were last given. The defaults are
//! in `bench.rs`: a 10 s session, a 30 s rebalance timeout and a 1 s initial delay.

use std::collections::BTreeMap;
use std::time::Duration;

use klamm_protocol::ErrorCode;
use klamm_types::PartitionIndex;

use super::bench::{Bench, commit_request, join_request, poll};
use crate::group::record::GroupRecord;
use crate::group::*;
use crate::runtime::Pending;

macro_rules! stories {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            check(include_str!(concat!("stories/", stringify!($name), ".txt")));
        }
    )*};
}

stories!(joining, rebalancing, static_members, offsets, failures);

fn check(transcript: &str) {
    for story in transcript.split("== ").skip(1) {
        let (title, story) = story.split_once('\n').unwrap();
        let mut stage = Stage::new();
        let mut lines = story.lines().filter(|line| !line.is_empty()).peekable();
        while let Some(command) = lines.next() {
            let expected = std::iter::from_fn(|| lines.next_if(|line| line.starts_with(' ')));
            let expected: Vec<_> = expected.map(str::trim).collect();
            assert_eq!(stage.run(command), expected, "{title}: {command}");
        }
    }
}

/// `verb [subject] [option[=value]]...`
struct Command<'a> {
    verb: &'a str,
    subject: &'a str,
    options: BTreeMap<&'a str, &'a str>,
}

impl<'a> Command<'a> {
    fn parse(line: &'a str) -> Self {
        let mut words = line.split_whitespace();
        let (verb, subject) = (words.next().unwrap(), words.next().unwrap_or(""));
        let options = words.map(|word| word.split_once('=').unwrap_or((word, ""))).collect();
        Self { verb, subject, options }
    }

    fn get(&self, option: &str) -> Option<&'a str> {
        self.options.get(option).copied()
    }

    fn list(&self, option: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.get(option).into_iter().flat_map(|list| list.split_terminator(','))
    }
}

fn seconds(text: &str) -> Duration {
    Duration::from_secs(text.strip_suffix('s').unwrap().parse().unwrap())
}

fn show(outcome: Result<(), ErrorCode>) -> String {
    outcome.map_or_else(|error| format!("{error:?}"), |()| "ok".into())
}

#[derive(Clone, Default)]
struct Client {
    identity: Identity,
    generation: Option<i32>,
}

pub struct Stage {
    pub bench: Bench,
    group: GroupId,
    clients: BTreeMap<String, Client>,
    joins: Vec<(String, Pending<JoinOutcome>)>,
    syncs: Vec<(String, Pending<Synced>)>,
}

impl Stage {
    pub fn new() -> Self {
        let (joins, syncs) = (Vec::new(), Vec::new());
        Self { bench: Bench::new(), group: "g".into(), clients: BTreeMap::new(), joins, syncs }
    }

    pub fn waiting(&self) -> usize {
        self.joins.len() + self.syncs.len()
    }

    pub fn run(&mut self, line: &str) -> Vec<String> {
        let written = self.bench.log.len();
        let answer = self.perform(&Command::parse(line));
        let mut output: Vec<_> = self.bench.log[written..].iter().map(show_record).collect();
        output.extend(answer);
        output.extend(self.collect_replies());
        output
    }

    fn perform(&mut self, command: &Command<'_>) -> Option<String> {
        let (group, subject) = (self.group.clone(), command.subject);
        let (member, generation) = self.sender(command);
        match command.verb {
            "join" => self.join(command, member),
            "sync" => self.sync(command, member, generation),
            "heartbeat" => return Some(show(self.heartbeat(&member, generation))),
            "leave" => {
                let outcomes = self.bench.ask(|shard, step| shard.leave(&group, &[member], step));
                return Some(show(outcomes.and_then(|outcomes| outcomes[0])));
            }
            "commit" => return Some(show(self.commit(command, member, generation))),
            "fetch" => return Some(self.fetch(subject)),
            "describe" => return Some(self.describe()),
            "form" => self.form(command),
            "advance" => self.advance(command),
            "limit" => self.bench.configure(|all| all.size_max = subject.parse().unwrap()),
            "create" => self.bench.change_topics(|topics| topics.create(subject)),
            "delete" => self.bench.change_topics(|topics| topics.delete(subject)),
            "recreate-unseen" => self.bench.topics.create(subject),
            "refuse-next-write" => self.bench.refuse_next_write = true,
            "fail-over" => self.bench.fail_over(),
            verb => panic!("unknown command {verb}"),
        }
        None
    }

    fn sender(&self, command: &Command<'_>) -> (Identity, i32) {
        let client = self.clients.get(command.subject).cloned().unwrap_or_default();
        let identity = Identity {
            member_id: command.get("id").map_or(client.identity.member_id, Text::from),
            instance_id: command.get("instance").map(Text::from).or(client.identity.instance_id),
        };
        let generation = command.get("generation").map(|text| text.parse().unwrap());
        (identity, generation.or(client.generation).unwrap_or(-1))
    }

    fn join(&mut self, command: &Command<'_>, member: Identity) {
        let name = command.subject;
        self.clients.entry(name.into()).or_default().identity.instance_id =
            member.instance_id.clone();
        let metadata = Blob::from(command.get("metadata").unwrap_or("").as_bytes());
        let protocols = command.get("protocols").unwrap_or("range").split_terminator(',');
        let default = join_request(name);
        let join = Join {
            member,
            session_timeout: command.get("session").map_or(default.session_timeout, seconds),
            rebalance_timeout: command.get("rebalance").map_or(default.rebalance_timeout, seconds),
            protocol_type: command.get("type").unwrap_or("consumer").into(),
            protocols: protocols
                .map(|name| Protocol { name: name.into(), metadata: metadata.clone() })
                .collect(),
            can_retry_with_id: command.get("modern").is_some(),
            can_skip_assignment: command.get("modern").is_some(),
            ..default
        };
        self.joins.push((name.into(), self.bench.join(&self.group, join)));
    }

    /// `assign=a,b` gives each of those clients its own name as its assignment.
    fn sync(&mut self, command: &Command<'_>, member: Identity, generation: i32) {
        let assignments = command.list("assign").filter_map(|name| {
            Some((self.clients.get(name)?.identity.member_id.clone(), name.as_bytes().into()))
        });
        let sync = SyncRequest {
            member,
            generation,
            protocol_type: command.get("type").map(Text::from),
            protocol: command.get("protocol").map(Text::from),
            assignments: assignments.collect(),
        };
        self.syncs.push((command.subject.into(), self.bench.sync(&self.group, sync)));
    }

    fn heartbeat(&mut self, member: &Identity, generation: i32) -> Result<(), ErrorCode> {
        self.bench.ask(|shard, step| shard.heartbeat(&self.group, member, generation, step))
    }

    fn commit(
        &mut self,
        command: &Command<'_>,
        member: Identity,
        generation: i32,
    ) -> Result<(), ErrorCode> {
        let (partition, offset) =
            command.options.iter().find(|(key, _)| key.contains(':')).unwrap();
        let (topic, index) = partition.split_once(':').unwrap();
        let mut commit = commit_request(topic, index.parse().unwrap(), offset.parse().unwrap());
        commit.topics[0].1[0].1.metadata = command.get("metadata").unwrap_or("").into();
        let retention = command.get("retention").map(seconds);
        self.bench.commit(&self.group, Commit { member, generation, retention, ..commit })[0]
    }

    fn fetch(&self, partitions: &str) -> String {
        let wanted = partitions.split(',').map(|partition| {
            let (topic, index) = partition.split_once(':')?;
            Some((topic.into(), vec![PartitionIndex(index.parse().unwrap())]))
        });
        let fetched = self.bench.shard.fetch(&self.group, wanted.collect(), &self.bench.topics);
        let offsets = fetched.iter().flat_map(|(topic, partitions)| {
            partitions.iter().map(move |(index, position)| match position {
                Some(position) => {
                    format!("{topic}:{index}={}{}", position.offset, position.metadata)
                }
                None => format!("{topic}:{index}=none"),
            })
        });
        format!("[{}]", Vec::from_iter(offsets).join(" "))
    }

    fn describe(&self) -> String {
        let Some(group) = self.bench.shard.describe(&self.group) else { return "unknown".into() };
        let members = group.members.iter().map(|m| show_member(&m.client_id, &m.assignment));
        format!("{:?} [{}]", group.state, Vec::from_iter(members).join(" "))
    }

    /// Makes a stable group of generation 1, led by the first client. With `static`, each client's
    /// instance id is its name.
    fn form(&mut self, command: &Command<'_>) {
        let names = command.subject;
        for name in names.split(',') {
            let instance =
                command.get("static").map_or(String::new(), |_| format!("instance={name}"));
            let session = command.get("session").unwrap_or("10s");
            self.run(&format!("join {name} session={session} {instance}"));
        }
        self.run("advance 2s");
        for name in names.split(',') {
            self.run(&format!("sync {name} assign={names}"));
        }
    }

    fn advance(&mut self, command: &Command<'_>) {
        for _ in 0..seconds(command.subject).as_secs() {
            self.bench.advance(Duration::from_secs(1));
            for name in command.list("heartbeating") {
                let Client { identity, generation } = self.clients[name].clone();
                // Whether it helped shows in what follows.
                let _ = self.heartbeat(&identity, generation.unwrap());
            }
        }
    }

    fn collect_replies(&mut self) -> Vec<String> {
        let joins = take_answered(&mut self.joins);
        for (name, outcome) in &joins {
            let client = self.clients.get_mut(name).unwrap();
            match outcome {
                Ok(JoinOutcome::MemberIdRequired(id)) => client.identity.member_id = id.clone(),
                Ok(JoinOutcome::Joined(joined)) => {
                    client.identity.member_id = joined.member_id.clone();
                    client.generation = Some(joined.generation);
                }
                Err(_) => {}
            }
        }
        let joins = joins.into_iter().map(|(name, outcome)| match outcome {
            Ok(JoinOutcome::Joined(joined)) => {
                format!("{name} joined {}", self.show_joined(&joined))
            }
            Ok(JoinOutcome::MemberIdRequired(_)) => format!("{name} join MemberIdRequired"),
            Err(error) => format!("{name} join {error:?}"),
        });
        let mut replies = Vec::from_iter(joins);
        replies.extend(take_answered(&mut self.syncs).into_iter().map(|(name, outcome)| {
            match outcome {
                Ok(synced) => {
                    format!("{name} synced [{}]", str::from_utf8(&synced.assignment).unwrap())
                }
                Err(error) => format!("{name} sync {error:?}"),
            }
        }));
        replies
    }

    fn show_joined(&self, joined: &Joined) -> String {
        let name = |id: &MemberId| {
            let client = self.clients.iter().find(|(_, client)| client.identity.member_id == *id);
            client.map_or("?", |(name, _)| name)
        };
        let Joined { generation, protocol, leader, .. } = joined;
        let mut text = format!("{generation} {protocol} leader={}", name(leader));
        if !joined.members.is_empty() {
            let members = joined.members.iter();
            let members = members.map(|m| show_member(name(&m.identity.member_id), &m.metadata));
            text += &format!(" [{}]", Vec::from_iter(members).join(" "));
        }
        text + if joined.skip_assignment { " skip" } else { "" }
    }
}

fn take_answered<T>(
    waiting: &mut Vec<(String, Pending<T>)>,
) -> Vec<(String, Result<T, ErrorCode>)> {
    let mut answered = Vec::new();
    waiting.retain_mut(|(name, pending)| {
        poll(pending).map(|answer| answered.push((name.clone(), answer))).is_none()
    });
    answered
}

fn show_member(name: &str, bytes: &[u8]) -> String {
    let text = str::from_utf8(bytes).unwrap();
    if text.is_empty() { name.into() } else { format!("{name}:{text}") }
}

fn show_record(record: &GroupRecord) -> String {
    match record {
        GroupRecord::Consumer(..) => unreachable!("the stories are of classic groups"),
        GroupRecord::Offset(key, committed) => {
            let offset = committed.as_ref().map(|committed| committed.position.offset.to_string());
            let (topic, index) = &key.partition;
            format!("wrote {topic}:{index}={}", offset.as_deref().unwrap_or("none"))
        }
        GroupRecord::Classic(_, stored) => {
            let stored = stored.as_ref().unwrap();
            let members = Vec::from_iter(stored.members.iter().map(|member| &*member.client_id));
            format!("wrote group {} [{}]", stored.generation, members.join(" "))
        }
    }
}
