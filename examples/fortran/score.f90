! Runs a SavedModel on one row of numbers, through TensorFlow's C API:
!
!   gfortran score.f90 $(headrace env --libs) -o score
!   ./score MODEL serving_default_x StatefulPartitionedCall 1 2 3
!
! Tensors are row-major, so one of shape [rows, columns] is a Fortran array (columns, rows).

module tensorflow
  use, intrinsic :: iso_c_binding
  implicit none

  integer(c_int), parameter :: tf_ok = 0, tf_float = 1

  type, bind(c) :: tf_output
    type(c_ptr) :: operation
    integer(c_int) :: index
  end type

  interface
    type(c_ptr) function tf_new_status() bind(c, name="TF_NewStatus")
      import
    end function

    type(c_ptr) function tf_new_graph() bind(c, name="TF_NewGraph")
      import
    end function

    type(c_ptr) function tf_new_session_options() bind(c, name="TF_NewSessionOptions")
      import
    end function

    integer(c_int) function tf_get_code(status) bind(c, name="TF_GetCode")
      import
      type(c_ptr), value :: status
    end function

    type(c_ptr) function tf_message(status) bind(c, name="TF_Message")
      import
      type(c_ptr), value :: status
    end function

    type(c_ptr) function tf_load_session(options, run_options, folder, tags, num_tags, graph, &
                                         meta_graph, status) &
        bind(c, name="TF_LoadSessionFromSavedModel")
      import
      type(c_ptr), value :: options, run_options, graph, meta_graph, status
      character(kind=c_char), intent(in) :: folder(*)
      type(c_ptr), intent(in) :: tags(*)
      integer(c_int), value :: num_tags
    end function

    type(c_ptr) function tf_operation_by_name(graph, name) bind(c, name="TF_GraphOperationByName")
      import
      type(c_ptr), value :: graph
      character(kind=c_char), intent(in) :: name(*)
    end function

    type(c_ptr) function tf_allocate_tensor(dtype, dims, rank, bytes) &
        bind(c, name="TF_AllocateTensor")
      import
      integer(c_int), value :: dtype, rank
      integer(c_int64_t), intent(in) :: dims(*)
      integer(c_size_t), value :: bytes
    end function

    type(c_ptr) function tf_tensor_data(tensor) bind(c, name="TF_TensorData")
      import
      type(c_ptr), value :: tensor
    end function

    integer(c_int64_t) function tf_element_count(tensor) bind(c, name="TF_TensorElementCount")
      import
      type(c_ptr), value :: tensor
    end function

    subroutine tf_delete_tensor(tensor) bind(c, name="TF_DeleteTensor")
      import
      type(c_ptr), value :: tensor
    end subroutine

    subroutine tf_session_run(session, run_options, feeds, fed, num_feeds, fetches, fetched, &
                              num_fetches, targets, num_targets, metadata, status) &
        bind(c, name="TF_SessionRun")
      import
      type(c_ptr), value :: session, run_options, targets, metadata, status
      type(tf_output), intent(in) :: feeds(*), fetches(*)
      type(c_ptr), intent(in) :: fed(*)
      type(c_ptr), intent(out) :: fetched(*)
      integer(c_int), value :: num_feeds, num_fetches, num_targets
    end subroutine

    integer(c_size_t) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
  end interface
end module

program score
  use, intrinsic :: iso_fortran_env, only: error_unit
  use tensorflow
  implicit none

  character(kind=c_char, len=6), target :: tag = "serve"//c_null_char
  type(c_ptr) :: status, graph, session, row, results(1)
  type(tf_output) :: input, output
  real(c_float), pointer :: numbers(:)
  character(len=64) :: word
  integer(c_int64_t) :: width
  integer :: i

  width = command_argument_count() - 3
  if (width < 1) stop "usage: score MODEL INPUT OUTPUT NUMBER..."

  status = tf_new_status()
  graph = tf_new_graph()
  session = tf_load_session(tf_new_session_options(), c_null_ptr, c_argument(1), [c_loc(tag)], 1, &
                            graph, c_null_ptr, status)
  call check()
  input = tf_output(tf_operation_by_name(graph, c_argument(2)), 0)
  output = tf_output(tf_operation_by_name(graph, c_argument(3)), 0)

  row = tf_allocate_tensor(tf_float, [1_c_int64_t, width], 2, width*c_sizeof(0.0_c_float))
  call c_f_pointer(tf_tensor_data(row), numbers, [width])
  do i = 1, size(numbers)
    call get_command_argument(i + 3, word)
    read (word, *) numbers(i)
  end do

  call tf_session_run(session, c_null_ptr, [input], [row], 1, [output], results, 1, c_null_ptr, 0, &
                      c_null_ptr, status)
  call check()
  call c_f_pointer(tf_tensor_data(results(1)), numbers, [tf_element_count(results(1))])
  print "(g0)", numbers
  call tf_delete_tensor(results(1))
  call tf_delete_tensor(row)

contains

  ! A word of the command line, with the zero that ends a text in C.
  function c_argument(position) result(text)
    integer, intent(in) :: position
    character(kind=c_char, len=:), allocatable :: text
    character(len=4096) :: padded

    call get_command_argument(position, padded)
    text = trim(padded)//c_null_char
  end function

  subroutine check()
    character(kind=c_char), pointer :: message(:)

    if (tf_get_code(status) == tf_ok) return
    call c_f_pointer(tf_message(status), message, [strlen(tf_message(status))])
    write (error_unit, "(*(a))") "score: ", message
    stop 1
  end subroutine
end program
