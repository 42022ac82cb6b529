// The preloaded library. It exports the calls of libibverbs and librdmacm
// without symbol versions, so they satisfy references to any version.
#ifndef IWARP_FRONT_H
#define IWARP_FRONT_H

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "../calls.h"
#include "export.h"

extern const struct iwarp_engine *engine;
extern struct verbs_context context_template;

// enter readies this thread for a call into Go, and loads the engine on first
// use. It returns an errno. Either way, leave must follow.
int enter(void);
void leave(void);

// engine_is_callable reports whether this process has loaded the engine, and this
// thread is not inside it.
int engine_is_callable(void);

// watch_forks has every forked child close the engine's sockets and forget it.
void watch_forks(void);
void forget_engine(void);

// From hold_signals to release_signals, this thread's handlers are put off.
void hold_signals(void);
void release_signals(void);
int signals_held(void);

// await takes one event from a channel's descriptor, and returns an errno.
int await(const int *fd);
void nap(void);

// check_qp_attr refuses extended attributes that no QP can have, and extend_qp gives
// a new QP the rest. By then attr has the sizes granted. Both return an errno.
int check_qp_attr(const struct ibv_qp_init_attr_ex *attr);
int extend_qp(struct ibv_qp *qp, const struct ibv_qp_init_attr_ex *attr);

// Operations of a context.
struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);
int poll_cq(struct ibv_cq *cq, int max, struct ibv_wc *wc);

#define TRY(name, ...) ({ \
	int tried_ = enter(); \
	if (!tried_) \
		tried_ = engine->name(__VA_ARGS__); \
	leave(); \
	tried_; \
})

// CALL gives 0 or an errno, which it also stores.
#define CALL(...) ({ \
	int called_; \
	while ((called_ = TRY(__VA_ARGS__)) == IWARP_AGAIN) \
		nap(); \
	if (called_) \
		errno = called_; \
	called_; \
})

// SYSCALL gives 0, or -1 and errno.
#define SYSCALL(...) (CALL(__VA_ARGS__) ? -1 : 0)

// MAKE gives the call's last argument, or NULL and errno.
#define MAKE(type, ...) ({ \
	type made_ = NULL; \
	CALL(__VA_ARGS__, &made_); \
	made_; \
})

// TAKE is SYSCALL for the next event of a channel. The event that ended a wait
// may have been withdrawn since.
#define TAKE(fd, ...) ({ \
	int taken_; \
	while (!(taken_ = await(fd)) && (taken_ = TRY(__VA_ARGS__)) == IWARP_AGAIN) \
		; \
	taken_ ? fail(taken_) : 0; \
})

static inline int fail(int err)
{
	errno = err;
	return -1;
}

#endif
