/*
 * The peer protocol. Numbers are little-endian.
 *
 * Frames travel on TCP sockets of our own. They carry the handshake (handshake.h), and then keep
 * the two ends of a link in step (link.h). Packets are UCX active messages, and carry the rest.
 */
#ifndef SP_PEER_WIRE_H
#define SP_PEER_WIRE_H

#include "base/compiler.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "these structs are sent as they are");

#define SP_WIRE_MAGIC "sppr"

enum {
    SP_WIRE_VERSION = 1,
    SP_FRAME_LIMIT = 16384, /* of a body */
    SP_PROOF_SIZE = 32
};

/* ---- Frames ---- */

typedef enum sp_frame_kind {
    SP_FRAME_HELLO = 1, /* an sp_hello_t */
    SP_FRAME_PROOF,     /* HMAC-SHA256, under the secret, of the sender's role and both hellos */
    SP_FRAME_REFUSAL,   /* the proof was wrong */
    SP_FRAME_ADOPT,     /* this socket is a new link's */
    SP_FRAME_READY,     /* I have no endpoint; the body is my UCX worker's address */
    SP_FRAME_PAUSED,    /* I send no more packets; the body counts all that I have sent */
    SP_FRAME_QUIET      /* I have all your packets, and nothing of mine is in flight */
} sp_frame_kind_t;

/* Every version starts each frame with these first two fields. */
typedef struct sp_frame {
    char magic[4];
    uint16_t version;
    uint16_t kind;
    uint32_t length; /* of the body that follows */
} sp_frame_t;

typedef struct sp_identity {
    unsigned char bytes[16];
} sp_identity_t;

typedef struct sp_hello {
    sp_identity_t process; /* random, and the same in all its hellos */
    uint64_t nonce[2];
} sp_hello_t;

/* ---- Packets ---- */

/*
 * Every message is first offered, in the order of posting, and that is what a receive matches. Its
 * data follows unasked if it is eager and there is credit for it, and otherwise after a GO. So UCX
 * is given only transfers that both sides are ready for, and each of them ends soon.
 */
typedef enum sp_packet_kind {
    SP_PACKET_OPEN = 1, /* a new channel, and its answer; `id` names the handshake */
    SP_PACKET_CLOSE,    /* the last packet of a channel, from each side */
    SP_PACKET_OFFER,    /* message `id`, with its `tag`, `size` and `flags` */
    SP_PACKET_GO,
    SP_PACKET_DATA,     /* a key to the sender's memory at `address` may follow the header */
    SP_PACKET_REFUSE,   /* the receiver drops the message, for `status` */
    SP_PACKET_WITHDRAW, /* the sender does */
    SP_PACKET_CREDIT    /* the receiver no longer holds so many `messages`, with `size` bytes */
} sp_packet_kind_t;

typedef enum sp_packet_flag {
    SP_FLAG_RENDEZVOUS = 1,
    SP_FLAG_UNASKED = 2,
    SP_FLAG_DEVICE = 4, /* these two describe the buffer, in an OFFER or a GO */
    SP_FLAG_DIRECT = 8
} sp_packet_flag_t;

typedef struct sp_packet {
    uint64_t sequence; /* in its link, from 0; UCX does not promise to keep order */
    uint64_t channel;
    uint64_t id; /* messages count from 1 in each channel and direction */
    union {
        uint64_t tag, address, status, messages;
    };
    uint64_t size;
    uint32_t kind;
    uint32_t flags;
} sp_packet_t;

/* The most that a receiver holds for a channel. */
#define SP_CREDIT_MESSAGES UINT64_C(16384)
#define SP_CREDIT_BYTES (8 * SP_MIB)

#endif
