package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var rebalancings = map[string][]kgo.Opt{
	"eager":       {kgo.Balancers(kgo.RangeBalancer()), kgo.HeartbeatInterval(200 * time.Millisecond)},
	"cooperative": {kgo.HeartbeatInterval(200 * time.Millisecond)},
	"consumer":    {kgo.ServerSideBalancer()},
}

// member stays in a group until SIGTERM, and keeps the journal that support/journal.py describes.
func member(ctx context.Context, req request) error {
	untilStopped, cancel := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer cancel()
	journal, err := os.OpenFile(req.Journal, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer journal.Close()
	note := func(event ...any) {
		if _, err := fmt.Fprintln(journal, append([]any{req.Name}, event...)...); err != nil {
			panic(err)
		}
	}
	noting := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			for _, partition := range partitions[req.Topic] {
				note(event, partition)
			}
		}
	}

	client, err := connect(req, append(rebalancings[req.Rebalancing],
		kgo.ClientID(req.Name),
		kgo.ConsumerGroup(req.Group),
		kgo.ConsumeTopics(req.Topic),
		kgo.FetchMaxWait(100*time.Millisecond),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(noting("assigned")),
		kgo.OnPartitionsLost(noting("lost")),
		kgo.OnPartitionsRevoked(func(_ context.Context, client *kgo.Client, partitions map[string][]int32) {
			if err := client.CommitUncommittedOffsets(ctx); err != nil {
				fmt.Fprintln(os.Stderr, "commit:", err)
			}
			noting("revoked")(ctx, client, partitions)
		}),
	)...)
	if err != nil {
		return err
	}
	defer client.CloseAllowingRebalance()

	for {
		fetches := client.PollFetches(untilStopped)
		fetches.EachRecord(func(each *kgo.Record) { note("read", each.Partition, each.Offset) })
		if untilStopped.Err() != nil {
			return nil
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		client.AllowRebalance()
	}
}
