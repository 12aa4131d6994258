/* The peer protocol: the frames on a connection's socket. Numbers are little-endian. */
#ifndef SP_PEER_NET_WIRE_H
#define SP_PEER_NET_WIRE_H

#include "base/compiler.h"

#include <cuda.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "these structs are sent as they are");

#define SP_WIRE_MAGIC "sppr"

enum {
    SP_WIRE_VERSION = 2,
    SP_HANDSHAKE_LIMIT = 256, /* of a frame's body, until the other side has proved itself */
    SP_DATA_LIMIT = 1 << 20,  /* of what follows a packet in its frame */
    SP_PROOF_SIZE = 32
};

/* ---- Frames ---- */

typedef enum sp_frame_kind {
    SP_FRAME_HELLO = 1, /* an sp_hello_t */
    SP_FRAME_PROOF,     /* HMAC-SHA256, under the secret, of the sender's role and both hellos */
    SP_FRAME_REFUSAL,   /* the proof was wrong */
    SP_FRAME_STRANGER,  /* the sender has no secret, and does not know us for its own user */
    SP_FRAME_PACKET /* an sp_packet_t, and for some kinds data; all frames after the handshake */
} sp_frame_kind_t;

/* Every version starts each frame with these first two fields. */
typedef struct sp_frame {
    char magic[4];
    uint16_t version;
    uint16_t kind;
    uint32_t length; /* of the body that follows */
} sp_frame_t;

typedef struct sp_identity {
    uint64_t words[2];
} sp_identity_t;

typedef struct sp_hello {
    sp_identity_t process; /* random, and the same in all of a process's hellos */
    sp_identity_t nonce;
    char machine[40]; /* the kernel's boot id, or zeros */
    uint64_t near;    /* by the two addresses, a local socket could reach the other side */
} sp_hello_t;

/* ---- Packets ---- */

/*
 * Every message is first offered, in the order of posting, and the offer is what a receive matches.
 * The bytes follow unasked if the message is eager and there is credit for it, and otherwise after
 * a GO. They come in order, in any number of DATA and PIECE packets.
 */
typedef enum sp_packet_kind {
    SP_PACKET_CLOSE = 1, /* from each side; only TAKEN may follow */
    SP_PACKET_OFFER,     /* message `id`, with its `tag`, `size` and `flags` */
    SP_PACKET_GO,
    SP_PACKET_DATA,     /* the message's bytes from `offset` follow the packet */
    SP_PACKET_KEY,      /* an sp_key_t follows the packet */
    SP_PACKET_PIECE,    /* `size` bytes from `offset` wait at `address` in the sender's `region` */
    SP_PACKET_TAKEN,    /* the receiver is done with the oldest piece */
    SP_PACKET_REFUSE,   /* the receiver drops the message, for `status` */
    SP_PACKET_WITHDRAW, /* the sender drops the message */
    SP_PACKET_CREDIT    /* the receiver no longer holds so many `messages`, with `size` bytes */
} sp_packet_kind_t;

typedef enum sp_packet_flag {
    /* In an OFFER. */
    SP_FLAG_RENDEZVOUS = 1,
    SP_FLAG_UNASKED = 2,
    /* In an OFFER or a GO: where that side's buffer is, and what its UCX could carry pieces by. */
    SP_FLAG_DEVICE = 4,
    SP_FLAG_IPC = 8,
    SP_FLAG_NETWORK = 16,
    /* In a PIECE: the region is a slab, and no window. */
    SP_FLAG_DIRECT = 32,
    /* In a TAKEN: the piece was not fetched, so the message must go on from there as DATA. */
    SP_FLAG_DECLINED = 64
} sp_packet_flag_t;

typedef struct sp_packet {
    uint16_t kind;
    uint16_t flags;
    uint32_t region;
    uint64_t id; /* messages count from 1 in each direction */
    union {
        uint64_t tag, offset, status, messages;
    };
    uint64_t size;
    uint64_t address;
} sp_packet_t;

/* What UCX fetches pieces by. */
typedef enum sp_medium {
    SP_MEDIUM_IPC,     /* from device to device, by cuda_ipc */
    SP_MEDIUM_NETWORK, /* from host memory to host memory, by RDMA */
    SP_MEDIA
} sp_medium_t;

/* All that a receiver needs to fetch from one of the sender's regions, which count from 1. */
typedef struct sp_key {
    uint32_t region;
    uint32_t medium;
    uint64_t start, size;
    uint64_t process_id;
    CUipcMemHandle handle;      /* of device memory */
    unsigned char remote[1024]; /* UCX's packed key */
    unsigned char worker[8192]; /* UCX's address */
} sp_key_t;

/* The most that a receiver holds for a connection. */
#define SP_CREDIT_MESSAGES UINT64_C(16384)
#define SP_CREDIT_BYTES (8 * SP_MIB)

#endif
