// The second argument is the Kafka release that sarama is told to assume, since it does not ask.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
)

type driver struct {
	brokers []string
	version sarama.KafkaVersion
	admin   sarama.ClusterAdmin
}

func (d *driver) config() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = d.version
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.MaxWaitTime = 100 * time.Millisecond
	return config
}

func number(word string) int32 {
	value, err := strconv.ParseInt(word, 10, 32)
	if err != nil {
		log.Fatal(err)
	}
	return int32(value)
}

func printKeys[V any](items map[string]V, err error) error {
	for key := range items {
		fmt.Println(key)
	}
	return err
}

func (d *driver) run(words []string) error {
	switch words[0] {
	case "create":
		return d.admin.CreateTopic(words[1], &sarama.TopicDetail{
			NumPartitions:     number(words[2]),
			ReplicationFactor: 1,
			ConfigEntries:     map[string]*string{words[3]: &words[4]},
		}, false)
	case "grow":
		return d.admin.CreatePartitions(words[1], number(words[2]), nil, false)
	case "setting":
		entries, err := d.admin.DescribeConfig(sarama.ConfigResource{
			Type: sarama.TopicResource, Name: words[1], ConfigNames: words[2:],
		})
		for _, entry := range entries {
			fmt.Println(entry.Value)
		}
		return err
	case "topics":
		return printKeys(d.admin.ListTopics())
	case "delete":
		return d.admin.DeleteTopic(words[1])
	case "produce":
		return d.produce(words[1], words[2], number(words[3]))
	case "consume":
		return d.consume(words[1], words[2], number(words[3]))
	case "groups":
		return printKeys(d.admin.ListConsumerGroups())
	}
	return fmt.Errorf("no command %q", words[0])
}

func (d *driver) produce(topic, codec string, count int32) error {
	config := d.config()
	if err := config.Producer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return err
	}
	producer, err := sarama.NewSyncProducer(d.brokers, config)
	if err != nil {
		return err
	}
	defer producer.Close()
	var messages []*sarama.ProducerMessage
	for i := int32(0); i < count; i++ {
		n := fmt.Sprint(i)
		messages = append(messages, &sarama.ProducerMessage{
			Topic:     topic,
			Partition: i % 3,
			Key:       sarama.StringEncoder("key-" + n),
			Value:     sarama.StringEncoder(strings.Repeat("value-"+n+".", 50)),
			Headers:   []sarama.RecordHeader{{Key: []byte("n"), Value: []byte(n)}},
		})
	}
	return producer.SendMessages(messages)
}

type reader struct {
	left atomic.Int32
	done context.CancelFunc
}

func (*reader) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*reader) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (r *reader) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for got := range claim.Messages() {
		fmt.Printf("%d %d %s %s %s\n", got.Partition, got.Offset, got.Key, got.Value, got.Headers[0].Value)
		session.MarkMessage(got, "")
		if r.left.Add(-1) == 0 {
			r.done()
		}
	}
	return nil
}

func (d *driver) consume(topic, name string, count int32) error {
	group, err := sarama.NewConsumerGroup(d.brokers, name, d.config())
	if err != nil {
		return err
	}
	defer group.Close()
	reading, done := context.WithCancel(context.Background())
	defer done()
	handler := &reader{done: done}
	handler.left.Store(count)
	return group.Consume(reading, []string{topic}, handler) // Commits as the session ends.
}

func main() {
	d := driver{brokers: strings.Split(os.Args[1], ",")}
	var err error
	if d.version, err = sarama.ParseKafkaVersion(os.Args[2]); err != nil {
		log.Fatal(err)
	}
	if d.admin, err = sarama.NewClusterAdmin(d.brokers, d.config()); err != nil {
		log.Fatal(err)
	}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		if err := d.run(strings.Fields(input.Text())); err != nil {
			fmt.Println("error", strings.ReplaceAll(err.Error(), "\n", " "))
		} else {
			fmt.Println("ok")
		}
	}
}
