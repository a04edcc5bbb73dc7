/* Finds processors whose loops are saturated, and has each move some of its connections to an idle
 * one. The acceptor spreads connections by their number, which says nothing of their traffic.
 * Threads: the acceptor loop, except where a function says otherwise. */
#pragma once

struct kl_loop;
struct kl_loop_balancer;
struct kl_processor;
struct kl_socket_server;

/* Threads: any, for these two. A balancer that was started must be stopped before it is freed. */
struct kl_loop_balancer *kl_loop_balancer_new(struct kl_socket_server *server);
void kl_loop_balancer_free(struct kl_loop_balancer *balancer);

void kl_loop_balancer_start(struct kl_loop_balancer *balancer);
void kl_loop_balancer_stop(struct kl_loop_balancer *balancer);

/* Asks whether a connection that prefers that loop may move there. Returns the loop's processor, or
 * NULL if it takes no new connections, is saturated, or has admitted enough for now.
 * Threads: any. */
struct kl_processor *kl_loop_balancer_admit(struct kl_loop_balancer *balancer,
                                            const struct kl_loop *loop);
