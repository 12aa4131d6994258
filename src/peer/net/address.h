/* Socket addresses, as people write them. */
#ifndef SP_PEER_NET_ADDRESS_H
#define SP_PEER_NET_ADDRESS_H

#include "base/compiler.h"

#include <netinet/in.h>
#include <streampool/status.h>

typedef union sp_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} sp_address_t;

typedef struct sp_address_text {
    char text[80];
} sp_address_text_t;

/* Whether the secret option is set. */
bool sp_has_secret(void);

/* Looks up a name. With no secret, refuses a host other than loopback. */
streampool_status_t sp_address_parse(const char *text, bool needs_port, sp_address_t *address);

sp_address_text_t sp_address_format(const sp_address_t *address);

bool sp_address_is_loopback(const sp_address_t *address);

/* Whether a connection between these two addresses stays within one network namespace. */
bool sp_address_is_near(const sp_address_t *own, const sp_address_t *other);

#endif
