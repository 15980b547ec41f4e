# What every local node shares. scripts/cassandra appends its addresses and ports.
partitioner: org.apache.cassandra.dht.Murmur3Partitioner
endpoint_snitch: SimpleSnitch
num_tokens: 1

# Acknowledge a write only once it is on disk.
commitlog_sync: batch

# Throwaway data on a small machine.
auto_snapshot: false
key_cache_size: 8MiB
counter_cache_size: 0MiB
concurrent_compactors: 1
# These limits default to a share of the heap, which would be too little for the largest posts.
native_transport_max_request_data_in_flight: 128MiB
native_transport_max_request_data_in_flight_per_ip: 128MiB
