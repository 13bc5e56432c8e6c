package main

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The Java consumer's defaults.
const (
	classicHeartbeatInterval = 3 * time.Second
	classicSessionMillis     = 45_000
	rebalanceTimeoutMillis   = 300_000
)

// lightMember sends its coordinator what the Java consumer would, and when, but fetches nothing.
type lightMember struct {
	wire
	group, topic string
	ledger       *ledger

	id         string
	generation int32
	owned      []int32
}

func (m *lightMember) own(partitions []int32) error {
	before := m.owned
	m.owned = partitions
	return m.ledger.exchange(before, partitions)
}

// pause tells whether to go on afterwards.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}

// runConsumer acknowledges a new assignment at once, and otherwise waits as long as it is told to.
func (m *lightMember) runConsumer(ctx context.Context) error {
	m.id = rand.Text()
	req := m.consumerHeartbeat(0)
	req.RebalanceTimeoutMillis = rebalanceTimeoutMillis
	req.SubscribedTopicNames = []string{m.topic}
	req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	code := func(r *kmsg.ConsumerGroupHeartbeatResponse) int16 { return r.ErrorCode }
	for {
		reply, err := ask(m.wire, req, code)
		if err != nil {
			return err
		}
		req = m.consumerHeartbeat(reply.MemberEpoch)
		wait := time.Duration(reply.HeartbeatIntervalMillis) * time.Millisecond
		if reply.Assignment != nil {
			topics, partitions := acknowledgement(reply.Assignment)
			if !slices.Equal(partitions, m.owned) {
				if err := m.own(partitions); err != nil {
					return err
				}
				req.Topics, wait = topics, 0
			}
		}
		if !pause(ctx, wait) {
			_, err := ask(m.wire, m.consumerHeartbeat(-1), code)
			return err
		}
	}
}

// consumerHeartbeat says that nothing has changed.
func (m *lightMember) consumerHeartbeat(epoch int32) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: m.group, MemberID: m.id, MemberEpoch: epoch, RebalanceTimeoutMillis: -1,
	}
}

func acknowledgement(
	assignment *kmsg.ConsumerGroupHeartbeatResponseAssignment,
) (topics []kmsg.ConsumerGroupHeartbeatRequestTopic, sorted []int32) {
	topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	for _, topic := range assignment.Topics {
		topics = append(topics, kmsg.ConsumerGroupHeartbeatRequestTopic(topic))
		sorted = append(sorted, topic.Partitions...)
	}
	slices.Sort(sorted)
	return topics, sorted
}

// runClassic rebalances eagerly: it gives up everything before it joins again.
func (m *lightMember) runClassic(ctx context.Context) error {
	for ctx.Err() == nil {
		err := m.joinAndSync()
		for err == nil && pause(ctx, classicHeartbeatInterval) {
			req := &kmsg.HeartbeatRequest{Version: 4, Group: m.group, Generation: m.generation, MemberID: m.id}
			_, err = ask(m.wire, req, func(r *kmsg.HeartbeatResponse) int16 { return r.ErrorCode })
		}
		if isAny(err, kerr.MemberIDRequired, kerr.RebalanceInProgress) {
			err = m.own(nil)
		}
		if err != nil {
			return err
		}
	}
	req := &kmsg.LeaveGroupRequest{
		Version: 5, Group: m.group, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id}},
	}
	_, err := ask(m.wire, req, func(r *kmsg.LeaveGroupResponse) int16 { return r.ErrorCode })
	return err
}

func (m *lightMember) joinAndSync() error {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{m.topic}}
	join := &kmsg.JoinGroupRequest{
		Version:                9,
		Group:                  m.group,
		SessionTimeoutMillis:   classicSessionMillis,
		RebalanceTimeoutMillis: rebalanceTimeoutMillis,
		MemberID:               m.id,
		ProtocolType:           "consumer",
		Protocols:              []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}
	joined, err := ask(m.wire, join, func(r *kmsg.JoinGroupResponse) int16 { return r.ErrorCode })
	if err == nil || errors.Is(err, kerr.MemberIDRequired) {
		m.id, m.generation = joined.MemberID, joined.Generation
	}
	if err != nil {
		return err
	}

	sync := &kmsg.SyncGroupRequest{
		Version:         5,
		Group:           m.group,
		Generation:      m.generation,
		MemberID:        m.id,
		ProtocolType:    joined.ProtocolType,
		Protocol:        joined.Protocol,
		GroupAssignment: m.assignRanges(joined.Members),
	}
	synced, err := ask(m.wire, sync, func(r *kmsg.SyncGroupResponse) int16 { return r.ErrorCode })
	if err != nil {
		return err
	}
	var assignment kmsg.ConsumerMemberAssignment
	if err := assignment.ReadFrom(synced.MemberAssignment); err != nil {
		return err
	}
	return m.own(assignment.Topics[0].Partitions)
}

// assignRanges gives nothing unless this member leads, since only the leader is told of the members.
func (m *lightMember) assignRanges(members []kmsg.JoinGroupResponseMember) []kmsg.SyncGroupRequestGroupAssignment {
	var shares []kmsg.SyncGroupRequestGroupAssignment
	partitions := len(m.ledger.owned)
	for n, each := range members {
		share := kmsg.ConsumerMemberAssignmentTopic{Topic: m.topic}
		for p := n * partitions / len(members); p < (n+1)*partitions/len(members); p++ {
			share.Partitions = append(share.Partitions, int32(p))
		}
		assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{share}}
		shares = append(shares, kmsg.SyncGroupRequestGroupAssignment{
			MemberID: each.MemberID, MemberAssignment: assignment.AppendTo(nil),
		})
	}
	return shares
}
