// Uses the device through the stock libraries. It is built as a program and as a plug-in.
#include "loopback.h"

int use_device(void) {
    struct loopback l = open_device();
    connect_to_itself(&l);
    check_write(&l);
    check_write(&l); // the second doorbell takes the short way
    close_device(&l);
    check_cm();
    puts("the device works");
    return 0;
}

int main(void) { return use_device(); }
