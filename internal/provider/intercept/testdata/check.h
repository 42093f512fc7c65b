#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                                               \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            printf("%s:%d: %s is false; errno %d (%s)\n", __FILE__, __LINE__, #condition, errno, strerror(errno));     \
            exit(1);                                                                                                   \
        }                                                                                                              \
    } while (0)

#define IS(name) (strcmp(argv[1], name) == 0)
