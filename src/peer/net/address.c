#include "peer/net/address.h"

#include "base/error.h"
#include "base/option.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_ADDRESS = 300
};

#define BAD_ADDRESS(text, cause)                                                                   \
    SP_FAIL(STREAMPOOL_ERROR_INVALID_ARGUMENT, "bad address '%.100s': %s", text, cause)

static bool is_number(const char *text)
{
    return !text[strspn(text, "0123456789")];
}

/* Cuts `copy` in two. Returns NULL, or why it cannot. */
static const char *split(char *copy, const char **host, const char **port)
{
    char *end = copy + strcspn(copy, *copy == '[' ? "]" : ":");
    *host = copy + (*copy == '[');
    if (strstr(copy, "://"))
        return "write HOST:PORT, with no scheme";
    if (*copy == '[') {
        if (!*end || (end[1] && end[1] != ':'))
            return "write an IPv6 address as [ADDRESS]:PORT";
        *end++ = '\0';
    }
    *port = *end ? end + 1 : end;
    *end = '\0';
    if (strchr(*port, ':'))
        return "write an IPv6 address as [ADDRESS]:PORT";
    if (!is_number(*port) || strlen(*port) > 5 || strtol(*port, NULL, 10) > UINT16_MAX)
        return "the port is not a number up to 65535";
    return **host && is_number(*host) ? "write a port as :PORT, and a host by name or with dots"
                                      : NULL;
}

/* A name with both kinds of address gives its IPv4 one, to the listener and the connector alike. */
static streampool_status_t resolve(const char *host, const char *port, sp_address_t *address)
{
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    int error = getaddrinfo(*host ? host : "127.0.0.1", *port ? port : "0", &hints, &found);
    if (error || !found)
        return SP_FAIL(STREAMPOOL_ERROR_NETWORK, "cannot find the host '%.100s': %s", host,
                       gai_strerror(error));
    const struct addrinfo *chosen = found;
    for (const struct addrinfo *other = found; other; other = other->ai_next)
        if (other->ai_family == AF_INET && chosen->ai_family != AF_INET)
            chosen = other;
    memset(address, 0, sizeof *address);
    memcpy(address, chosen->ai_addr, sp_min(chosen->ai_addrlen, sizeof *address));
    freeaddrinfo(found);
    return STREAMPOOL_SUCCESS;
}

bool sp_has_secret(void)
{
    char secret[STREAMPOOL_OPTION_VALUE_MAX];
    sp_option_text(SP_OPTION_SECRET, secret);
    return *secret != '\0';
}

streampool_status_t sp_address_parse(const char *text, bool needs_port, sp_address_t *address)
{
    char copy[LONGEST_ADDRESS + 1];
    const char *host = NULL;
    const char *port = NULL;
    if (strnlen(text, sizeof copy) == sizeof copy)
        return BAD_ADDRESS(text, "it is longer than 300 bytes");
    snprintf(copy, sizeof copy, "%s", text);
    const char *cause = split(copy, &host, &port);
    if (!cause && needs_port && !strtol(port, NULL, 10))
        cause = "it has no port";
    streampool_status_t status = cause ? BAD_ADDRESS(text, cause) : resolve(host, port, address);
    if (status)
        return status;
    if (!sp_address_is_loopback(address) && !sp_has_secret())
        return SP_FAIL(STREAMPOOL_ERROR_SECRET,
                       "%.100s is not loopback, so both sides must set STREAMPOOL_SECRET", text);
    return STREAMPOOL_SUCCESS;
}

sp_address_text_t sp_address_format(const sp_address_t *address)
{
    char host[64] = "?";
    char port[8] = "?";
    sp_address_text_t out;
    getnameinfo(&address->any, sizeof *address, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(out.text, sizeof out.text, strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
    return out;
}

bool sp_address_is_loopback(const sp_address_t *address)
{
    const struct in6_addr *v6 = &address->v6.sin6_addr;
    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(v6) ||
           (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
}

bool sp_address_is_near(const sp_address_t *own, const sp_address_t *other)
{
    if (sp_address_is_loopback(own) && sp_address_is_loopback(other))
        return true;
    return own->any.sa_family == AF_INET
               ? own->v4.sin_addr.s_addr == other->v4.sin_addr.s_addr
               : IN6_ARE_ADDR_EQUAL(&own->v6.sin6_addr, &other->v6.sin6_addr);
}
