package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// settle has Count light members join a group on one node at once. It prints the seconds until they
// share the topic evenly, and fails if two of them ever own one partition.
func settle(ctx context.Context, req request) error {
	takePart := map[string]func(*lightMember, context.Context) error{
		"classic":  (*lightMember).runClassic,
		"consumer": (*lightMember).runConsumer,
	}[req.Protocol]
	if takePart == nil {
		return fmt.Errorf("there is no protocol %q", req.Protocol)
	}
	wires, err := dial(req.Brokers[0], req.Count)
	if err != nil {
		return err
	}
	partitions, err := countPartitions(wires[0], req.Topic)
	if err != nil {
		return err
	}
	if partitions < req.Count {
		return fmt.Errorf("%d partitions are too few for %d members", partitions, req.Count)
	}

	ctx, finish := context.WithCancel(ctx)
	defer finish()
	ledger := &ledger{members: req.Count, owned: make([]bool, partitions), settle: finish}
	outcomes := make(chan error, len(wires))
	began := time.Now()
	for _, w := range wires {
		light := &lightMember{wire: w, group: req.Group, topic: req.Topic, ledger: ledger}
		go func() { outcomes <- takePart(light, ctx) }()
	}
	for range wires {
		if err := <-outcomes; err != nil {
			return err
		}
	}
	_, err = fmt.Println(ledger.settledAt.Sub(began).Seconds())
	return err
}

func countPartitions(w wire, topic string) (int, error) {
	req := &kmsg.MetadataRequest{Version: 9, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	untyped, err := w.exchange(req)
	if err != nil {
		return 0, err
	}
	found := untyped.(*kmsg.MetadataResponse).Topics[0]
	return len(found.Partitions), kerr.ErrorForCode(found.ErrorCode)
}

// ledger knows which partitions are owned, going by what the members have been told.
type ledger struct {
	sync.Mutex
	members int
	owned   []bool
	// The partitions that have an owner, and the members that have an even share.
	taken, content int
	settledAt      time.Time
	settle         func()
}

// exchange records that a member gives up `before` and takes `after`.
func (l *ledger) exchange(before, after []int32) error {
	l.Lock()
	defer l.Unlock()
	if !l.settledAt.IsZero() {
		return nil
	}
	for _, partition := range before {
		l.owned[partition] = false
	}
	for _, partition := range after {
		if l.owned[partition] {
			return fmt.Errorf("partition %d has two owners", partition)
		}
		l.owned[partition] = true
	}
	l.taken += len(after) - len(before)
	if l.isEvenShare(len(before)) {
		l.content--
	}
	if l.isEvenShare(len(after)) {
		l.content++
	}
	if l.taken == len(l.owned) && l.content == l.members {
		l.settledAt = time.Now()
		l.settle()
	}
	return nil
}

func (l *ledger) isEvenShare(count int) bool {
	return count == len(l.owned)/l.members || count == (len(l.owned)+l.members-1)/l.members
}
