/*
 * The exit of a thread, and what becomes of the arena of the thread's default stream.
 *
 * No other thread can name that stream, so the exiting thread must itself record a last fence: its
 * farewell. The thread's destructors may still queue work and free blocks after that, so each later
 * call into the pool ends with a new farewell. order/thread.c says how the exit is heard.
 *
 *              the exit             a farewell              the last
 *               begins              is recorded            destructor
 *     RUNNING ----------> EXITING -------------> FENCED ---------------> CLOSED
 *                            |
 *                            |  the last destructor
 *                            +--------------------------> PARKED
 *
 * A thread itself is only ever RUNNING, EXITING or CLOSED. Its arenas can be in any state. The
 * arenas of explicit streams and of the legacy stream are always RUNNING.
 */
#ifndef SP_POOL_LEDGER_LIFE_H
#define SP_POOL_LEDGER_LIFE_H

typedef enum sp_life {
    SP_LIFE_RUNNING, /* the stream will have more fences */
    SP_LIFE_EXITING,
    SP_LIFE_FENCED,
    /* All the stream's work precedes the arena's last batch, or has finished if there is none. */
    SP_LIFE_CLOSED,
    /* No fence covers the stream's work, so what is in the arena waits for a sweep. */
    SP_LIFE_PARKED
} sp_life_t;

#endif
