/* Listening and accepting. */
#ifndef SP_PEER_LISTENER_H
#define SP_PEER_LISTENER_H

/* For exit: every listener closes its socket and fails its accepts. */
void sp_listener_stop_all(void);

#endif
