# Runs at install time. The notices come from the packages that supplied the
# libraries, so they are those of the very versions that are passed on.

# Sets `package` and `notices` if one of Debian's packages owns the file.
function(find_debian_notices file)
  # A package may list its files under /lib, which links to /usr/lib.
  string(REGEX REPLACE "^/usr" "" short ${file})
  execute_process(COMMAND dpkg-query --search ${file} ${short}
    OUTPUT_VARIABLE owners ERROR_QUIET)
  string(REGEX MATCH "^[^:, ]+" package "${owners}")
  set(copyright /usr/share/doc/${package}/copyright)
  if(package AND EXISTS ${copyright})
    # Debian leaves out the text of a common licence, and names its file.
    file(READ ${copyright} text)
    string(REGEX MATCHALL "/usr/share/common-licenses/[-.0-9A-Za-z]*[0-9A-Za-z]"
      common "${text}")
    set(package ${package} PARENT_SCOPE)
    set(notices ${copyright} ${common} PARENT_SCOPE)
  endif()
endfunction()

# install_notices(FOLDER files...) fills FOLDER/PACKAGE, and lists each file's
# package in FOLDER/packages.txt.
function(install_notices folder)
  set(index "")
  foreach(file ${ARGN})
    get_filename_component(name ${file} NAME)
    file(REAL_PATH ${file} real)
    set(notices "")
    find_debian_notices(${real})
    if(NOT notices)
      message(WARNING "no package of Debian has the notices of ${real}; "
        "add them to ${folder} before you pass it on")
      set(package unknown)
    endif()
    foreach(notice ${notices})
      if(EXISTS ${notice})
        # Named as the copyright file names it, though that may be a link.
        get_filename_component(own ${notice} NAME)
        file(REAL_PATH ${notice} notice)
        file(INSTALL ${notice} DESTINATION ${folder}/${package} RENAME ${own})
      endif()
    endforeach()
    string(APPEND index "${name} ${package}\n")
  endforeach()
  file(WRITE $ENV{DESTDIR}${folder}/packages.txt "${index}")
endfunction()
