// Uses sarama.
package main

import (
	"context"
	"errors"
	"log"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/IBM/sarama"

	"klamm/drivers/call"
)

func main() {
	sarama.Logger = log.New(os.Stderr, "", log.Ltime)
	call.Serve(map[string]call.Action{
		"produce":           produce,
		"consume":           consume,
		"create-topic":      connected(createTopic),
		"describe-topic":    connected(describeTopic),
		"alter-topic":       connected(alterTopic),
		"delete-topic":      connected(deleteTopic),
		"list-groups":       connected(listGroups),
		"describe-group":    connected(describeGroup),
		"elect-and-look-up": electAndLookUp,
	})
}

func produce(req call.Request) (any, error) {
	producer, err := sarama.NewSyncProducer(req.Brokers, nil)
	if err != nil {
		return nil, err
	}
	var messages []*sarama.ProducerMessage
	for _, record := range req.Records {
		message := &sarama.ProducerMessage{
			Topic: req.Topic,
			Key:   sarama.ByteEncoder(call.Bytes(record.Key)),
			Value: sarama.ByteEncoder(call.Bytes(record.Value)),
		}
		for _, pair := range record.Headers {
			header := sarama.RecordHeader{Key: []byte(pair[0]), Value: []byte(pair[1])}
			message.Headers = append(message.Headers, header)
		}
		messages = append(messages, message)
	}
	return nil, errors.Join(producer.SendMessages(messages), producer.Close())
}

func consume(req call.Request) (any, error) {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	group, err := sarama.NewConsumerGroup(req.Brokers, req.Group, config)
	if err != nil {
		return nil, err
	}
	ctx, finish := context.WithCancel(context.Background())
	handler := collector{wanted: req.Count, finish: finish}
	// A rebalance ends the call.
	for err == nil && ctx.Err() == nil {
		err = group.Consume(ctx, []string{req.Topic}, &handler)
	}
	return handler.read, errors.Join(err, group.Close())
}

type collector struct {
	wanted int
	finish func()
	lock   sync.Mutex
	read   []call.Stored
}

func (*collector) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*collector) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (c *collector) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		c.add(message)
	}
	return nil
}

func (c *collector) add(message *sarama.ConsumerMessage) {
	record := call.Record{Key: call.Text(message.Key), Value: call.Text(message.Value)}
	for _, header := range message.Headers {
		record.Headers = append(record.Headers, [2]string{string(header.Key), string(header.Value)})
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	c.read = append(c.read, call.Stored{
		Partition: int(message.Partition),
		Offset:    message.Offset,
		Timestamp: message.Timestamp.UnixMilli(),
		Record:    record,
	})
	if len(c.read) == c.wanted {
		c.finish()
	}
}

func connected(action func(sarama.ClusterAdmin, call.Request) (any, error)) call.Action {
	return func(req call.Request) (any, error) {
		admin, err := sarama.NewClusterAdmin(req.Brokers, nil)
		if err != nil {
			return nil, err
		}
		defer admin.Close()
		return action(admin, req)
	}
}

func createTopic(admin sarama.ClusterAdmin, req call.Request) (any, error) {
	detail := sarama.TopicDetail{
		NumPartitions:     int32(req.Partitions),
		ReplicationFactor: int16(req.Replicas),
		ConfigEntries:     map[string]*string{req.Key: &req.Value},
	}
	return nil, admin.CreateTopic(req.Topic, &detail, false)
}

func describeTopic(admin sarama.ClusterAdmin, req call.Request) (any, error) {
	topics, err := admin.DescribeTopics([]string{req.Topic})
	if err != nil {
		return nil, err
	}
	topic := call.Topic{Partitions: len(topics[0].Partitions), Settings: map[string]string{}}
	settings, err := admin.DescribeConfig(sarama.ConfigResource{Type: sarama.TopicResource, Name: req.Topic})
	for _, setting := range settings {
		topic.Settings[setting.Name] = setting.Value
	}
	return topic, err
}

func alterTopic(admin sarama.ClusterAdmin, req call.Request) (any, error) {
	return nil, errors.Join(
		admin.CreatePartitions(req.Topic, int32(req.Partitions), nil, false),
		admin.AlterConfig(sarama.TopicResource, req.Topic, map[string]*string{req.Key: &req.Value}, false),
	)
}

func deleteTopic(admin sarama.ClusterAdmin, req call.Request) (any, error) {
	return nil, admin.DeleteTopic(req.Topic)
}

func listGroups(admin sarama.ClusterAdmin, _ call.Request) (any, error) {
	groups, err := admin.ListConsumerGroups()
	return slices.Collect(maps.Keys(groups)), err
}

func describeGroup(admin sarama.ClusterAdmin, req call.Request) (any, error) {
	groups, err := admin.DescribeConsumerGroups([]string{req.Group})
	if err != nil {
		return nil, err
	}
	group := call.Group{State: groups[0].State}
	for _, member := range groups[0].Members {
		group.Clients = append(group.Clients, member.ClientId)
	}
	return group, nil
}

// electAndLookUp finds the group's coordinator, hands that role to the preferred broker, and then
// asks for the stable offset of partition 0.
func electAndLookUp(req call.Request) (any, error) {
	config := sarama.NewConfig()
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	config.Metadata.Retry.Max = 200
	client, err := sarama.NewClient(req.Brokers, config)
	if err != nil {
		return nil, err
	}
	admin, err := sarama.NewClusterAdminFromClient(client)
	if err != nil {
		return nil, err
	}
	offsets, err := sarama.NewOffsetManagerFromClient(req.Group, client)
	if err != nil {
		return nil, err
	}
	if _, err := offsets.ManagePartition(req.Topic, 1); err != nil {
		return nil, err
	}
	results, err := admin.ElectLeaders(sarama.PreferredElection, map[string][]int32{"__consumer_offsets": {0}})
	if err != nil {
		return nil, err
	}
	if code := results["__consumer_offsets"][0].ErrorCode; code != sarama.ErrNoError {
		return nil, code
	}
	partition, err := offsets.ManagePartition(req.Topic, 0)
	if err != nil {
		return nil, err
	}
	offset, _ := partition.NextOffset()
	return offset, nil
}
