#include "peer/message/piece.h"

#include <stdlib.h>
#include <string.h>

streampool_status_t sp_piece_make(sp_transfer_t *transfer, uint64_t id, sp_region_t *region,
                                  uint64_t *offset)
{
    sp_outgoing_t *out = &transfer->peer->out;
    sp_part_t part = {*offset, transfer->buffer.size - *offset};
    sp_slots_t slots = {0};
    if (region->slot_size) {
        slots = sp_window_take(region, part.size, out->slots);
        if (!(part.size = sp_min(part.size, slots.count * region->slot_size)))
            return STREAMPOOL_ERROR_NOT_READY;
    }
    sp_piece_t *piece = malloc(sizeof *piece);
    streampool_status_t status = piece ? STREAMPOOL_SUCCESS : SP_FAIL_HOST_MEMORY();
    if (!piece ||
        (slots.count && (status = sp_window_fill(region, slots, &transfer->buffer, part)))) {
        sp_window_give_back(region, slots);
        free(piece);
        return status;
    }
    *piece = (sp_piece_t){.transfer = transfer, id, part, region, slots};
    sp_list_append(&out->filling, &piece->link);
    out->slots += slots.count;
    transfer->pieces++;
    *offset += part.size;
    return STREAMPOOL_SUCCESS;
}

static void send_key(streampool_peer_t *peer, const sp_key_t *key)
{
    uint32_t *sent = &peer->out.keys_sent[key->region % SP_COUNT(peer->out.keys_sent)];
    if (*sent == key->region)
        return;
    void *room = sp_channel_begin(peer, sizeof *key);
    if (!room) {
        sp_channel_break(peer, SP_FAIL_HOST_MEMORY());
        return;
    }
    memcpy(room, key, sizeof *key);
    sp_channel_commit(peer, (sp_packet_t){.kind = SP_PACKET_KEY}, sizeof *key);
    *sent = key->region;
}

void sp_piece_lend(sp_piece_t *piece)
{
    streampool_peer_t *peer = piece->transfer->peer;
    const sp_region_t *region = piece->region;
    uint64_t address = piece->slots.count
                           ? region->key.start + piece->slots.first * region->slot_size
                           : (uintptr_t)piece->transfer->buffer.address + piece->part.offset;
    if (region->probe)
        send_key(peer, &region->probe->key);
    send_key(peer, &region->key);
    sp_channel_tell(peer, (sp_packet_t){.kind = SP_PACKET_PIECE,
                                        .flags = piece->slots.count ? 0 : SP_FLAG_DIRECT,
                                        .region = region->key.region,
                                        .id = piece->message,
                                        .offset = piece->part.offset,
                                        .size = piece->part.size,
                                        .address = address});
    sp_list_remove(&piece->link);
    sp_list_append(&peer->out.lent, &piece->link);
}

void sp_piece_free(sp_piece_t *piece)
{
    sp_window_give_back(piece->region, piece->slots);
    piece->transfer->peer->out.slots -= piece->slots.count;
    piece->transfer->pieces--;
    sp_list_remove(&piece->link);
    free(piece);
}
