/* Preloaded into Postgres, this makes each flush of its log take 2 ms, as on a cloud disk. */
#include <unistd.h>

int fdatasync(int file) {
    (void)file;
    usleep(2000);
    return 0;
}
