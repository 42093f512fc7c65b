# Ordinary work for make and git.
set -e
for n in 1 2 3 4 5 6; do echo "int f$n(void) { return $n; }" >f$n.c; done
printf '#include <stdio.h>\nint f6(void);\nint main(void) { printf("%%d\\n", f6()); }\n' >main.c
printf 'main: main.o f1.o f2.o f3.o f4.o f5.o f6.o\ncheck: main\n\t./main\n\tbusybox echo static\n' >Makefile
make -s -j4 check
export GIT_AUTHOR_DATE='2000-01-01T00:00:00Z' GIT_COMMITTER_DATE='2000-01-01T00:00:00Z' GIT_CONFIG_GLOBAL=/dev/null
git init -q -b main
git add ./*.c main
git -c user.name=test -c user.email=test@example.org commit -qm first
git gc -q
git clone -q . copy
git -C copy log --format='%H %s' --stat
git status --short
