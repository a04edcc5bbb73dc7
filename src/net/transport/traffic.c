/* Holds each thread's count of traffic. */
#include "transport/traffic.h"

_Thread_local uint64_t kl_thread_traffic;
