/* One process fills a block on the GPU and sends it to another, without waiting in between. */
#include <cuda.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <streampool/peer.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    TAG = 1,
    SIZE = 32 << 20,
    TIMEOUT = 30000
};

static void check(int status)
{
    if (status == 0)
        return;
    fprintf(stderr, "peers: status %d: %s\n", status, streampool_last_error());
    exit(1);
}

static streampool_result_t finish(streampool_request_t *request)
{
    check(streampool_request_wait(request, TIMEOUT));
    streampool_result_t result = *streampool_request_result(request);
    streampool_request_free(request);
    return result;
}

static void receiver(int pipe)
{
    streampool_listener_t *listener;
    streampool_request_t *request;
    check(streampool_peer_listen(&listener, NULL));
    dprintf(pipe, "%s", streampool_listener_address(listener));
    check(streampool_peer_accept(listener, &request));
    streampool_peer_t *peer = finish(request).peer;

    check(streampool_peer_recv_new(peer, TAG, SIZE, CU_STREAM_PER_THREAD, &request));
    streampool_result_t message = finish(request);
    unsigned char last;
    check(cuMemcpyDtoH(&last, (uintptr_t)message.block + message.size - 1, 1));
    printf("received %zu bytes, and the last is %d\n", message.size, last);

    check(streampool_free(message.block));
    check(streampool_peer_close(peer, TIMEOUT));
    check(streampool_listener_close(listener));
}

static void sender(int pipe)
{
    char address[100] = "";
    streampool_request_t *request;
    check(read(pipe, address, sizeof address - 1) <= 0);
    check(streampool_peer_connect(address, &request));
    streampool_peer_t *peer = finish(request).peer;

    void *block;
    check(streampool_malloc(&block, SIZE));
    check(cuMemsetD8Async((uintptr_t)block, 42, SIZE, CU_STREAM_PER_THREAD));
    check(streampool_peer_send(peer, TAG, block, SIZE, CU_STREAM_PER_THREAD, NULL));
    check(streampool_free(block)); /* the pool keeps its bytes until they have been sent */
    check(streampool_peer_close(peer, TIMEOUT));
}

int main(void)
{
    int ends[2];
    check(pipe(ends));
    pid_t child = fork(); /* before CUDA starts */
    check(child < 0);
    close(ends[child != 0]);
    if (child == 0) {
        receiver(ends[1]);
        return 0;
    }
    sender(ends[0]);
    int status = 0;
    waitpid(child, &status, 0);
    return status != 0;
}
