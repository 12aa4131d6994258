#include "peer/memory/order.h"

#include "base/background.h"
#include "peer/loop/request.h"

#include <stdlib.h>

struct sp_order {
    sp_list_t link;
    /* The last holder frees the order. Falling to 1 publishes the block and the fault. */
    atomic_int holders;
    sp_origin_t *recipient;
    size_t size;
    void *block;
    sp_fault_t fault;
};

static sp_list_t orders = {&orders, &orders}; /* guarded by sp_engine_lock */
static pthread_cond_t has_orders = PTHREAD_COND_INITIALIZER;

streampool_status_t sp_order_open(CUstream stream, sp_order_t **order)
{
    if (!(*order = calloc(1, sizeof **order)))
        return SP_FAIL_HOST_MEMORY();
    (*order)->holders = 1;
    return sp_recipient_open(stream, &(*order)->recipient);
}

void sp_order_release(sp_order_t *order)
{
    if (!order || --order->holders)
        return;
    streampool_free_detached(order->block);
    if (order->recipient)
        sp_recipient_close(order->recipient);
    free(order);
}

static void *fill_orders(void *unused)
{
    for (;;) {
        pthread_mutex_lock(&sp_engine_lock);
        while (sp_list_is_empty(&orders))
            pthread_cond_wait(&has_orders, &sp_engine_lock);
        sp_order_t *order = SP_LIST_ITEM(orders.next, sp_order_t, link);
        sp_list_remove(&order->link);
        pthread_mutex_unlock(&sp_engine_lock);
        if (order->holders > 1) /* or else the receive has ended meanwhile */
            sp_fault_keep(&order->fault, sp_recipient_allocate(order->recipient, order->size, true,
                                                               &order->block));
        sp_order_release(order);
    }
    return unused;
}

static streampool_status_t hand_to_thread(sp_order_t *order)
{
    static bool started;
    pthread_t thread;
    if (!started && (started = sp_background_start(&thread, "streampool-pool", fill_orders, NULL)))
        pthread_detach(thread);
    if (!started)
        return SP_FAIL_HOST_MEMORY();
    order->holders++;
    pthread_mutex_lock(&sp_engine_lock);
    sp_list_append(&orders, &order->link);
    pthread_cond_signal(&has_orders);
    pthread_mutex_unlock(&sp_engine_lock);
    return STREAMPOOL_SUCCESS;
}

void sp_order_place(sp_order_t *order, size_t size)
{
    order->size = size;
    streampool_status_t status =
        sp_recipient_allocate(order->recipient, size, false, &order->block);
    sp_fault_keep(&order->fault,
                  status == STREAMPOOL_ERROR_OUT_OF_MEMORY ? hand_to_thread(order) : status);
}

streampool_status_t sp_order_poll(sp_order_t *order, void **block)
{
    if (order->holders > 1)
        return STREAMPOOL_ERROR_NOT_READY;
    return (*block = order->block) ? STREAMPOOL_SUCCESS : sp_fault_raise(&order->fault);
}

void sp_order_give_block_away(sp_order_t *order)
{
    order->block = NULL;
}
