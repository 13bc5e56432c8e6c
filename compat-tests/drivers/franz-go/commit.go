package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// commit has Count connections to one node commit for Seconds, and prints the commits per second.
// Each has a group of its own, and waits for a commit's reply before it sends the next.
func commit(_ context.Context, req request) error {
	wires, err := dial(req.Brokers[0], req.Count)
	if err != nil {
		return err
	}
	var total atomic.Int64
	var committers sync.WaitGroup
	failures := make([]error, len(wires))
	began := time.Now()
	for n, w := range wires {
		committers.Go(func() {
			group := fmt.Sprintf("%s-%d", req.Group, n)
			var offset int64
			for failures[n] == nil && time.Since(began).Seconds() < req.Seconds {
				offset++
				failures[n] = commitOffset(w, group, req.Topic, offset)
			}
			if failures[n] == nil {
				failures[n] = expectOffset(w, group, req.Topic, offset)
			}
			total.Add(offset)
		})
	}
	committers.Wait()
	if err := errors.Join(failures...); err != nil {
		return err
	}
	_, err = fmt.Println(float64(total.Load()) / time.Since(began).Seconds())
	return err
}

func commitOffset(w wire, group, topic string, offset int64) error {
	position := kmsg.NewOffsetCommitRequestTopicPartition()
	position.Offset = offset
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Version, req.Group = 8, group
	req.Topics = []kmsg.OffsetCommitRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{position}},
	}
	_, err := ask(w, req, func(r *kmsg.OffsetCommitResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	return err
}

func expectOffset(w wire, group, topic string, offset int64) error {
	req := &kmsg.OffsetFetchRequest{
		Version: 7,
		Group:   group,
		Topics:  []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{0}}},
	}
	reply, err := ask(w, req, func(r *kmsg.OffsetFetchResponse) int16 { return r.ErrorCode })
	if err != nil {
		return err
	}
	if found := reply.Topics[0].Partitions[0].Offset; found != offset {
		return fmt.Errorf("%s committed %d, and then found %d", group, offset, found)
	}
	return nil
}
