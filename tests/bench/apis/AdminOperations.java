import java.util.*;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.*;
import org.apache.kafka.common.acl.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.ElectionNotNeededException;
import org.apache.kafka.common.quota.*;
import org.apache.kafka.common.resource.*;
import org.apache.kafka.common.security.auth.KafkaPrincipal;

/** The operations of Java's admin client. Each method prepares one, which checks its result. */
class AdminOperations extends Operations {
    // Topics and settings

    static Operation listTopics(Session s) {
        return expect(true, () -> s.admin.listTopics().names().get().contains(s.name("wide")));
    }

    private static Operation describePartitionsOf(Session s, List<String> topics) {
        return expect(s.size, () -> s.admin.describeTopics(topics).allTopicNames().get().values()
                .stream().mapToInt(topic -> topic.partitions().size()).sum());
    }

    static Operation describeTopics(Session s) {
        return describePartitionsOf(s, s.names("topic"));
    }

    static Operation describePartitions(Session s) {
        return describePartitionsOf(s, List.of(s.name("wide")));
    }

    /** Waits until the broker serves the partitions, so that it has created their logs. */
    private static void reach(Session s, List<TopicPartition> partitions) throws Exception {
        s.admin.listOffsets(each(partitions, OffsetSpec.latest())).all().get();
    }

    static Operation createTopics(Session s) {
        return () -> {
            var names = s.names(UUID.randomUUID().toString());
            s.admin.createTopics(map(names, name -> new NewTopic(name, 1, (short) 1))).all().get();
            reach(s, map(names, name -> new TopicPartition(name, 0)));
            s.admin.deleteTopics(names).all().get();
        };
    }

    static Operation createPartitions(Session s) {
        return () -> {
            var name = UUID.randomUUID().toString();
            s.admin.createTopics(List.of(new NewTopic(name, 1, (short) 1))).all().get();
            s.admin.createPartitions(Map.of(name, NewPartitions.increaseTo(1 + s.size)))
                    .all().get();
            reach(s, map(s.partitions(""), p -> new TopicPartition(name, 1 + p.partition())));
            s.admin.deleteTopics(List.of(name)).all().get();
        };
    }

    private static List<ConfigResource> topicResources(Session s) {
        return map(s.names("topic"), name -> new ConfigResource(ConfigResource.Type.TOPIC, name));
    }

    private static Operation describeSetting(Session s, String key,
            List<ConfigResource> resources) {
        return expect((long) resources.size(), () -> s.admin.describeConfigs(resources).all().get()
                .values().stream().filter(config -> config.get(key) != null).count());
    }

    static Operation describeConfigs(Session s) {
        return describeSetting(s, "retention.ms", topicResources(s));
    }

    static Operation describeBroker(Session s) {
        var broker = new ConfigResource(ConfigResource.Type.BROKER, "" + BROKER_ID);
        return describeSetting(s, "log.dirs", List.of(broker));
    }

    static Operation alterConfigs(Session s) {
        var value = new AtomicLong(2_000_000_000);
        return () -> {
            var entry = new ConfigEntry("retention.ms", "" + value.incrementAndGet());
            Collection<AlterConfigOp> ops =
                    List.of(new AlterConfigOp(entry, AlterConfigOp.OpType.SET));
            s.admin.incrementalAlterConfigs(each(topicResources(s), ops)).all().get();
        };
    }

    static Operation listConfigResources(Session s) {
        return expect(true, () -> s.admin.listConfigResources().all().get().size() > s.size);
    }

    // The cluster and its replicas

    static Operation describeCluster(Session s) {
        return expect(1, () -> s.admin.describeCluster().nodes().get().size());
    }

    static Operation features(Session s) {
        return () -> {
            check(BROKER_ID, s.admin.describeMetadataQuorum().quorumInfo().get().leaderId());
            var levels = s.admin.describeFeatures().featureMetadata().get().finalizedFeatures();
            var update = new FeatureUpdate(
                    levels.get("group.version").maxVersionLevel(),
                            FeatureUpdate.UpgradeType.UPGRADE);
            var options = new UpdateFeaturesOptions().validateOnly(true);
            s.admin.updateFeatures(Map.of("group.version", update), options).all().get();
        };
    }

    private static Map.Entry<String, LogDirDescription> logDir(Session s) throws Exception {
        var described = s.admin.describeLogDirs(List.of(BROKER_ID)).allDescriptions().get();
        return described.get(BROKER_ID).entrySet().iterator().next();
    }

    static Operation describeLogDirs(Session s) {
        return expect(true, () -> logDir(s).getValue().replicaInfos().size() > 4 * s.size);
    }

    static Operation alterLogDirs(Session s) throws Exception {
        var replicas = map(s.partitions("wide"),
                p -> new TopicPartitionReplica(p.topic(), p.partition(), BROKER_ID));
        var assignment = each(replicas, logDir(s).getKey());
        return () -> s.admin.alterReplicaLogDirs(assignment).all().get();
    }

    static Operation reassign(Session s) {
        var replicas = Optional.of(new NewPartitionReassignment(List.of(BROKER_ID)));
        return expect(Map.of(), () -> {
            s.admin.alterPartitionReassignments(each(s.partitions("wide"), replicas)).all().get();
            return s.admin.listPartitionReassignments().reassignments().get();
        });
    }

    static Operation elect(Session s) {
        var partitions = Set.copyOf(s.partitions("wide"));
        return expect((long) s.size,
                () -> s.admin.electLeaders(ElectionType.PREFERRED, partitions).partitions().get()
                        .values().stream()
                        .filter(error -> error.orElse(null) instanceof ElectionNotNeededException)
                        .count());
    }

    // Security

    private static AclBindingFilter aclsOf(String user) {
        return new AclBindingFilter(ResourcePatternFilter.ANY,
                new AccessControlEntryFilter("User:" + user, null, AclOperation.ANY,
                        AclPermissionType.ANY));
    }

    static Operation createAcls(Session s) {
        var entry =
                new AccessControlEntry("User:passing", "*", AclOperation.READ,
                AclPermissionType.ALLOW);
        var acls = map(s.names("topic"),
                name -> new AclBinding(new ResourcePattern(ResourceType.TOPIC, name,
                        PatternType.LITERAL), entry));
        return expect(s.size, () -> {
            s.admin.createAcls(acls).all().get();
            return s.admin.deleteAcls(List.of(aclsOf("passing"))).all().get().size();
        });
    }

    static Operation describeAcls(Session s) {
        return expect(s.size,
                () -> s.admin.describeAcls(aclsOf(s.name("owner"))).values().get().size());
    }

    static Operation alterQuotas(Session s) {
        var entities = map(s.names("user"), user -> new ClientQuotaEntity(Map.of("user", user)));
        var rate = new AtomicLong(1_000_000);
        return () -> {
            var ops =
                    List.of(new ClientQuotaAlteration.Op("producer_byte_rate",
                    (double) rate.incrementAndGet()));
            s.admin.alterClientQuotas(map(entities, entity -> new ClientQuotaAlteration(entity,
                    ops))).all().get();
        };
    }

    static Operation describeQuotas(Session s) {
        return expect(true,
                () -> s.admin.describeClientQuotas(ClientQuotaFilter.all()).entities().get()
                        .size() >= s.size);
    }

    static Operation alterScram(Session s) {
        var info = new ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096);
        var change = new UserScramCredentialUpsertion(s.name("user-0"), info, "secret");
        return () -> s.admin.alterUserScramCredentials(List.of(change)).all().get();
    }

    static Operation describeScram(Session s) {
        return expect(s.size,
                () -> s.admin.describeUserScramCredentials(s.names("user")).all().get().size());
    }

    static Operation createTokens(Session s) {
        return () -> {
            var hmacs = new ArrayList<byte[]>();
            for (int i = 0; i < s.size; i++) {
                hmacs.add(s.admin.createDelegationToken().delegationToken().get().hmac());
            }
            for (var hmac : hmacs) {
                s.admin.renewDelegationToken(hmac).expiryTimestamp().get();
                s.admin.expireDelegationToken(hmac).expiryTimestamp().get();
            }
        };
    }

    static Operation describeTokens(Session s) {
        var options =
                new DescribeDelegationTokenOptions().owners(List.of(new KafkaPrincipal("User",
                s.name("owner"))));
        return expect(s.size,
                () -> s.admin.describeDelegationToken(options).delegationTokens().get().size());
    }

    // Records and transactions

    private static Operation listOffsets(Session s, OffsetSpec spec, long offset) {
        var asked = each(s.partitions("wide"), spec);
        return expect(Collections.nCopies(s.size, offset),
                () -> map(s.admin.listOffsets(asked)
                        .all().get().values(), found -> found.offset()));
    }

    static Operation latestOffsets(Session s) {
        return listOffsets(s, OffsetSpec.latest(), 100);
    }

    static Operation offsetsByTime(Session s) {
        return listOffsets(s, OffsetSpec.forTimestamp(71), 70);
    }

    static Operation describeProducers(Session s) {
        return expect(s.size,
                () -> s.admin.describeProducers(s.partitions("wide")).all().get().values()
                .stream().mapToInt(state -> state.activeProducers().size()).sum());
    }

    static Operation listTransactions(Session s) {
        return expect(true, () -> s.admin.listTransactions().all().get().size() > s.size);
    }

    static Operation describeTransactions(Session s) {
        return expect(s.size,
                () -> s.admin.describeTransactions(s.names("txn")).all().get().size());
    }

    static Operation fenceProducers(Session s) {
        // Given several ids in one call, the client backs off for longer after each.
        return () -> {
            for (var id : s.names("txn")) {
                s.admin.fenceProducers(List.of(id)).all().get();
            }
        };
    }

    // Groups

    static Operation listGroups(Session s) {
        return expect(true, () -> s.admin.listGroups().all().get().size() > s.size);
    }

    static Operation describeGroups(Session s) {
        return expect(s.size,
                () -> s.admin.describeConsumerGroups(s.names("group")).all().get().size());
    }

    static Operation describeClassic(Session s) {
        var group = s.name("classic");
        return expect(s.size,
                () -> s.admin.describeClassicGroups(List.of(group))
                .all().get().get(group).members().size());
    }

    static Operation describeConsumer(Session s) {
        var group = s.name("consumer");
        return expect(s.size,
                () -> s.admin.describeConsumerGroups(List.of(group))
                .all().get().get(group).members().size());
    }

    static Operation describeShare(Session s) {
        var group = s.name("share");
        return expect(s.size,
                () -> s.admin.describeShareGroups(List.of(group))
                .all().get().get(group).members().size());
    }

    static Operation describeStreams(Session s) {
        var group = s.name("streams");
        return expect(s.size,
                () -> s.admin.describeStreamsGroups(List.of(group))
                .all().get().get(group).members().size());
    }

    static Operation deleteOffsets(Session s) {
        var offsets = each(s.partitions("written"), new OffsetAndMetadata(0));
        return () -> {
            s.admin.alterConsumerGroupOffsets(s.name("offsets"), offsets).all().get();
            s.admin.deleteConsumerGroupOffsets(s.name("offsets"), offsets.keySet()).all().get();
        };
    }

    static Operation deleteGroups(Session s) {
        var groups = s.names("passing");
        var offsets = Map.of(s.partitions("wide").get(0), new OffsetAndMetadata(1));
        return () -> {
            for (var altered : map(groups, group -> s.admin.alterConsumerGroupOffsets(group,
                    offsets))) {
                altered.all().get();
            }
            s.admin.deleteConsumerGroups(groups).all().get();
        };
    }

    static Operation listShareOffsets(Session s) {
        var group = s.name("share");
        var asked = Map.of(group, new ListShareGroupOffsetsSpec());
        return expect(s.size,
                () -> s.admin.listShareGroupOffsets(asked).all().get().get(group).size());
    }

    static Operation alterShareOffsets(Session s) {
        var group = s.name("idle-share");
        return () -> {
            s.admin.alterShareGroupOffsets(group, each(s.partitions("wide"), 1L)).all().get();
            s.admin.deleteShareGroupOffsets(group, Set.of(s.name("wide"))).all().get();
        };
    }
}
