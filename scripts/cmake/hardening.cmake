# Flags that turn a memory error into a crash, and make one harder to exploit.
add_compile_options(-fstack-protector-strong $<$<COMPILE_LANGUAGE:CXX>:-D_GLIBCXX_ASSERTIONS>)

# It needs optimisation, and hides overflows from AddressSanitizer. Some compilers set a level by default.
if(NOT TOWLINE_SANITIZE)
  add_compile_options("$<$<NOT:$<CONFIG:Debug>>:-U_FORTIFY_SOURCE;-D_FORTIFY_SOURCE=$<IF:$<BOOL:${WIN32}>,2,3>>")
endif()

if(WIN32)
  add_link_options(-fstack-protector-strong LINKER:--dynamicbase,--high-entropy-va,--nxcompat)
else()
  add_compile_options(-fPIE -fstack-clash-protection)
  add_link_options($<$<NOT:$<BOOL:${TOWLINE_STATIC_LIBRARIES}>>:-pie> LINKER:-z,relro,-z,now,-z,noexecstack)
endif()
