'use strict'

const readline = require('node:readline')
const zstd = require('@bokuweb/zstd-wasm')
const kafkajs = require('kafkajs')
const lz4 = require('lz4-napi')

const { CompressionCodecs, CompressionTypes, ConfigResourceTypes, Partitioners } = kafkajs
const codecs = {
  none: CompressionTypes.None,
  gzip: CompressionTypes.GZIP,
  snappy: CompressionTypes.Snappy,
  lz4: CompressionTypes.LZ4,
  zstd: CompressionTypes.ZSTD,
}

// KafkaJS brings only gzip of its own.
CompressionCodecs[codecs.snappy] = require('kafkajs-snappy')
CompressionCodecs[codecs.lz4] = () => ({
  compress: encoder => lz4.compressFrame(encoder.buffer),
  decompress: buffer => lz4.decompressFrame(buffer),
})
CompressionCodecs[codecs.zstd] = () => ({
  compress: async encoder => Buffer.from(zstd.compress(encoder.buffer)),
  decompress: async buffer => Buffer.from(zstd.decompress(buffer)),
})

const kafka = new kafkajs.Kafka({
  brokers: process.argv[2].split(','),
  logLevel: kafkajs.logLevel.WARN,
  logCreator: () => entry => console.error(JSON.stringify(entry.log)),
})
const admin = kafka.admin()

const commands = {
  async create(topic, partitions, name, value) {
    const wanted = { topic, numPartitions: Number(partitions), configEntries: [{ name, value }] }
    if (!(await admin.createTopics({ topics: [wanted], waitForLeaders: false }))) {
      throw new Error('the topic already exists')
    }
  },

  grow: (topic, count) =>
    admin.createPartitions({ topicPartitions: [{ topic, count: Number(count) }] }),

  async setting(name, key) {
    const resources = [{ type: ConfigResourceTypes.TOPIC, name, configNames: [key] }]
    const described = await admin.describeConfigs({ resources })
    console.log(described.resources[0].configEntries[0].configValue)
  },

  topics: async () => (await admin.listTopics()).forEach(topic => console.log(topic)),

  delete: topic => admin.deleteTopics({ topics: [topic] }),

  async produce(topic, codec, count) {
    const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner })
    const messages = Array.from({ length: Number(count) }, (_, i) => ({
      partition: i % 3,
      key: `key-${i}`,
      value: `value-${i}.`.repeat(50),
      headers: { n: `${i}` },
    }))
    await producer.connect()
    await producer.send({ topic, messages, compression: codecs[codec] })
    await producer.disconnect()
  },

  async consume(topic, groupId, count) {
    const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 50 })
    await consumer.connect()
    await consumer.subscribe({ topic, fromBeginning: true })
    let left = Number(count)
    await new Promise((resolve, reject) => {
      const eachMessage = async ({ partition, message: { offset, key, value, headers } }) => {
        console.log(`${partition} ${offset} ${key} ${value} ${headers.n}`)
        if (--left === 0) resolve()
      }
      consumer.run({ eachMessage }).catch(reject)
    })
    await consumer.disconnect() // Finishes the batch, and commits.
  },

  groups: async () => (await admin.listGroups()).groups.forEach(g => console.log(g.groupId)),
}

async function main() {
  await zstd.init()
  await admin.connect()
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [command, ...words] = line.split(' ')
    try {
      await commands[command](...words)
      console.log('ok')
    } catch (error) {
      console.log(`error ${error} ${error.errors ?? ''}`.replaceAll('\n', ' '))
    }
  }
  await admin.disconnect()
}

main()
