package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	abortEvery         = 4
	inputsAtMost       = 100
	pauseInTransaction = 200 * time.Millisecond
)

// pipeline is the consume-transform-produce application that faults/pipelines.py describes.
func pipeline(ctx context.Context, req request) error {
	journal, err := os.OpenFile(req.Journal, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer journal.Close()
	note := func(words ...string) {
		if _, err := fmt.Fprintln(journal, strings.ReplaceAll(strings.Join(words, " "), "\n", " ")); err != nil {
			panic(err)
		}
	}

	security, err := req.Login.options()
	if err != nil {
		return err
	}
	timeout := time.Duration(req.RequestTimeoutMs) * time.Millisecond
	session, err := kgo.NewGroupTransactSession(withBasics(req, append(security,
		kgo.TransactionalID(req.TransactionalID),
		kgo.TransactionTimeout(time.Duration(req.TransactionTimeoutMs)*time.Millisecond),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ConsumerGroup(req.Group),
		kgo.ServerSideBalancer(),
		kgo.ConsumeTopics(req.Topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(100*time.Millisecond),
		kgo.DialTimeout(timeout),
		kgo.ProduceRequestTimeout(timeout),
		kgo.RequestTimeoutOverhead(timeout),
		kgo.RequestRetries(1000),
		// It otherwise takes a broker that dies before its first reply for one that wants a login.
		kgo.AlwaysRetryEOF(),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
		kgo.MetadataMinAge(100*time.Millisecond),
		kgo.MetadataMaxAge(500*time.Millisecond),
	)...)...)
	if err != nil {
		return err
	}
	defer session.Close()

	// This fences the previous process, whose open transaction would hold the group's offsets back.
	_, _, err = session.Client().ProducerID(ctx)
	for number := 1; err == nil; number++ {
		err = transform(ctx, session, req, fmt.Sprint(req.Name, "/", number), number%abortEvery != 0, note)
	}
	note("failed", req.Name, err.Error())
	return err
}

// transform makes one transaction. The session sends its offsets, and rewinds after an abort.
func transform(
	ctx context.Context, session *kgo.GroupTransactSession, req request, name string, commit bool, note func(...string),
) error {
	var inputs []string
	for len(inputs) == 0 {
		fetches := session.PollRecords(ctx, inputsAtMost)
		fetches.EachError(func(_ string, _ int32, err error) { fmt.Fprintln(os.Stderr, "poll:", err) })
		fetches.EachRecord(func(each *kgo.Record) { inputs = append(inputs, fmt.Sprint(each.Partition, "@", each.Offset)) })
	}
	var outputs []*kgo.Record
	for i, input := range inputs {
		outputs = append(outputs, &kgo.Record{Topic: req.Output, Partition: int32(i % req.Count), Value: []byte(name + " " + input)})
	}

	note("began", name, strings.Join(inputs, " "))
	if err := session.Begin(); err != nil {
		return err
	}
	if err := session.ProduceSync(ctx, outputs...).FirstErr(); err != nil {
		return err
	}
	time.Sleep(pauseInTransaction)
	if commit {
		note("committing", name)
	}
	committed, err := session.End(ctx, kgo.TransactionEndTry(commit))
	switch {
	case err != nil:
		return err
	case committed:
		note("committed", name)
	default:
		note("aborted", name)
	}
	return nil
}
