build/descriptors: descriptors.c
	mkdir -p build
	$(CC) -g -o $@ $< -lvulkan
